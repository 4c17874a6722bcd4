"""What any program has: durations, backoff, text and YAML."""
