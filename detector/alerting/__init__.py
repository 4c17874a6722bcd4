"""From incidents to notifications: grouping, silences, what to send next, and dispatch."""
