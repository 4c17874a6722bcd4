"""The trackers: a state machine for each shape of rule without `grants`."""
