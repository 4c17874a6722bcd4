"""Where CloudTrail comes from: one module a source, behind the protocol in `base`."""

from detector.errors import UserError
from detector.sources.base import Source
from detector.sources.settings import FileSettings, SourceSettings


def build_source(settings: SourceSettings) -> Source:
    """Imports only the client library that this source needs."""
    match settings:
        case FileSettings():
            from detector.sources.file import FileSource

            return FileSource(settings)
    raise UserError(f"sources: {settings.name}: this type is not available")
