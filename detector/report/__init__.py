"""An incident as people and scripts see it: JSON, terminal text and HTML."""
