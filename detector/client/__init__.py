"""What a command asks of a store, or of a running service. Both answer with the same JSON."""
