"""A local file, followed as it grows and through rotation."""
