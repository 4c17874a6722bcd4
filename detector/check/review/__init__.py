"""What a change takes away: access gained and lost, risky plans, and the replay of real calls."""
