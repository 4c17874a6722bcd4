"""Which policy documents may be quoted. One that holds a shared secret goes to no receiver."""

import re
from enum import Enum, auto

_SECRET_KEY = re.compile(r"(sts|aws)\W{1,2}(External.?Id|Referr?er|User.?Agent)", re.IGNORECASE)
_ESCAPE = re.compile(r"\\u00([0-7][0-9a-f])", re.IGNORECASE)


class Quoting(Enum):
    """Which documents a medium may quote."""

    ALL = auto()
    NO_SECRETS = auto()
    NONE = auto()

    @classmethod
    def for_receiver(cls, documents: bool) -> "Quoting":
        return cls.NO_SECRETS if documents else cls.NONE

    def allows(self, *documents: str | None) -> bool:
        if self is Quoting.NO_SECRETS:
            return not any(map(_holds_secret, documents))
        return self is Quoting.ALL


def _holds_secret(document: str | None) -> bool:
    """Whether the text names a condition key whose value lets its holder in.

    It goes by the text, since a refused document may misspell the key, or not be JSON at all.
    """
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), document or "")
    return bool(_SECRET_KEY.search(text))
