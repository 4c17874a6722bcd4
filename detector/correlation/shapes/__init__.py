"""One state machine for each shape of rule."""
