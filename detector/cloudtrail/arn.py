"""Amazon Resource Names."""

from functools import lru_cache
from typing import NamedTuple


class Arn(NamedTuple):
    partition: str = ""
    service: str = ""
    region: str = ""
    account: str = ""
    resource: str = ""

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str | None) -> "Arn":
        """Text that is no ARN, such as `ecs.amazonaws.com`, gives the empty ARN, which is false."""
        fields = (text or "").split(":", 5)
        return Arn(*fields[1:]) if len(fields) == 6 and fields[0] == "arn" else Arn()

    @property
    def assumed_role(self) -> "Arn | None":
        """`arn:aws:iam::1:role/ci` for the session `arn:aws:sts::1:assumed-role/ci/run-12`."""
        if not self.resource.startswith("assumed-role/"):
            return None
        return self._replace(service="iam", resource=f"role/{self.resource.split('/')[1]}")

    def __bool__(self) -> bool:
        return bool(self.resource)

    def __str__(self) -> str:
        return ":".join(["arn", *self])
