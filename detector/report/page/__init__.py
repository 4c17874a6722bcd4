"""Incidents as HTML: the pages that the service serves, and one file for a post-mortem."""
