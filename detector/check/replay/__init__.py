"""Replays recent calls against the policies that a change would leave."""
