"""The results of `check`, one module a format."""
