"""Names the columns of rows that were pasted without a header, by what they hold."""

import re
from collections.abc import Callable
from itertools import zip_longest

from detector.decoding.tables.cells import is_blank
from detector.decoding.tables.rows import Columns
from detector.decoding.times import looks_like_time

VERBS = (
    "Add|Assume|Attach|Authorize|Console|Create|Decrypt|Delete|Describe|Detach|Disable|Enable"
    "|Encrypt|Generate|Get|List|Lookup|Modify|Put|Remove|Revoke|Run|Schedule|Set|Start|Stop|Tag"
    "|Terminate|Untag|Update"
)
_ERROR_WORD = (
    "Exception|Error|Fault|Fail|Denied|Unauthorized|Forbidden|NotFound|NoSuch|Exists|Malformed"
    "|Invalid|Exceeded|Throttl|Conflict|Unmodifiable|Concurrent|Aborted|Unavailable|Client\\."
)
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_CODE = r"[A-Z][a-z]+[A-Z.][\w.]*"


def _matching(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.DOTALL).fullmatch


# Each takes the first free column in which most cells that are not blank pass its test.
_TESTS: tuple[tuple[str, Callable[[str], object]], ...] = (
    ("eventTime", looks_like_time),
    ("eventSource", _matching(r"[\w.-]+\.amazonaws\.com(\.cn)?")),
    ("eventType", _matching(r"Aws(ApiCall|ServiceEvent|Console\w+|VpceEvents?)")),
    ("eventCategory", _matching(r"Management|Data|NetworkActivity")),
    ("eventName", _matching(rf"({VERBS})(?![a-z]|\w*(Exception|Conflict)$)\w*")),
    ("errorCode", _matching(rf"(?=.*({_ERROR_WORD}))[A-Z][\w.]{{,100}}")),
    ("resources", _matching(r'\[\s*(\]|\{\s*"[Rr]esource.*)')),
    ("payload", _matching(r'\{\s*"eventVersion".*')),
    ("requestParameters", _matching(r'\{\s*".*')),
    ("resourceType", _matching(r"AWS::\w+::.*")),
    ("awsRegion", _matching(r"[a-z]{2,4}(-[a-z]+){1,2}-\d")),
    ("recipientAccountId", _matching(r"\d{10,12}|\d[.,]\d+E\+\d+")),
    ("readOnly", _matching(r"(?i)true|false")),
    ("accessKey", _matching(r"A[KS]IA\w+")),
    ("sourceIPAddress", _matching(r"[\d.]{7,15}|[\da-f]*:[\da-f]*:[\da-f:]*|AWS Internal")),
    ("userArn", _matching(r"arn:[\w-]+:(iam|sts)::\S+")),
    ("requestID", _matching(_UUID)),
    ("eventID", _matching(_UUID)),
    ("errorMessage", _matching(r"[A-Z][a-z]+:? \S+ [a-z].*")),
    ("userAgent", _matching(r"\[?[\w .-]+/\w.*|[\w.-]+\.amazonaws\.com")),
)
_USER_NAME = _matching(r"[\w+=,.@-]+")


def infer_columns(rows: list[list[str]]) -> Columns | None:
    """The field of each column, or None unless there is a time and an event name."""
    columns = list(zip_longest(*rows, fillvalue=""))
    free = {
        index: [cell for cell in cells if not is_blank(cell)] for index, cells in enumerate(columns)
    }
    fields: Columns = [None] * len(columns)

    def claim(field: str, test: Callable[[str], object]) -> None:
        for index, cells in free.items():
            if field not in fields and 2 * sum(map(bool, map(test, cells))) > len(cells):
                fields[index] = field
                del free[index]
                return

    for field, test in _TESTS:
        claim(field, test)
        if field == "resourceType" and field in fields and "resources" not in fields:
            names = fields.index(field) + 1
            if free.pop(names, None) is not None:
                fields[names] = "resources"
    if "eventSource" in fields:
        claim("eventName", _matching(_CODE))
    if "eventTime" not in fields or "eventName" not in fields:
        return None
    # An error code that no word gives away still follows the name, and is no user's name.
    if "errorCode" not in fields:
        after = [index for index in free if index > fields.index("eventName")]
        for index in after:
            sometimes = 0 < len(free[index]) < len(rows)
            if sometimes and all(map(_matching(_CODE), free[index])):
                fields[index] = "errorCode"
                del free[index]
                break
    claim("userName", _USER_NAME)
    return fields
