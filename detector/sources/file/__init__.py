"""A local file, followed as it grows and through rotation."""

from detector.sources.file.source import FileSource

__all__ = ["FileSource"]
