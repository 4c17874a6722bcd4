"""What IAM holds in one account: read once, then kept in step with the calls of the plan."""

from botocore.exceptions import ClientError

from detector.access.grants import GrantChange, GrantKind, Slot, slot_of
from detector.access.quota import quota_taken
from detector.policy.permissions import Permissions, lacking
from detector.policy.size import INLINE_LIMITS
from detector.policy.statements import statements_of
from detector.recovery.calls import RestoreCall
from detector.restore.account import Account
from detector.sources.aws import is_denial
from detector.sources.iam import NoAccessError, read_policy, read_principal

Grants = dict[Slot, GrantChange]


class LiveIam:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._principals: dict[str, Grants | None] = {}
        self._policies: dict[str, str | None] = {}
        self._given: set[tuple[str, Slot]] = set()
        self._quotas: dict[str, int] | None = None

    async def grants(self, subject: str) -> Grants | None:
        """Those of a role, user or group, or None if it does not exist."""
        if (key := subject.lower()) not in self._principals:
            found = await read_principal(await self._account.client("iam"), subject)
            if found and found.unread:
                kind = subject.partition("/")[0].title()
                raise NoAccessError(f"access is denied; allow iam:Get{kind} and iam:List*")
            self._principals[key] = found and {each.slot: each for each in found.grants}
        return self._principals[key]

    async def policy(self, arn: str) -> str | None:
        """A managed policy's default document, or None if it does not exist."""
        if (key := arn.lower()) not in self._policies:
            found = await read_policy(await self._account.client("iam"), arn)
            self._policies[key] = found and found.named(GrantKind.POLICY)[""]
        return self._policies[key]

    async def spare_versions(self, arn: str) -> list[str]:
        """The versions of a managed policy that are not its default, oldest first."""
        answer = await self._account.call("iam:ListPolicyVersions", {"PolicyArn": arn})
        versions = sorted(answer["Versions"], key=lambda each: int(each["VersionId"][1:]))
        return [each["VersionId"] for each in versions if not each["IsDefaultVersion"]]

    async def gives_all_of(self, subject: str, document: str | None) -> bool:
        """Whether the principal's policies allow, and deny, all that the document did.

        Those that this run has put back do not count, so that each lost policy comes back.
        """
        wanted, grants = statements_of(document or ""), await self.grants(subject)
        if not (wanted and grants):
            return False
        documents = [
            await self.policy(each.name) if each.kind is GrantKind.ATTACHMENT else each.document
            for each in grants.values()
            if each.kind in (GrantKind.INLINE, GrantKind.ATTACHMENT)
            and (subject.lower(), each.slot) not in self._given
        ]
        held = tuple(each for text in documents for each in statements_of(text or "") or ())
        has_denies = all(each in held for each in wanted if not each.allows)
        return has_denies and not lacking(Permissions(held), tuple(e for e in wanted if e.allows))

    async def excess(self, call: RestoreCall, kind: GrantKind) -> int:
        """By how much an inline policy or an attachment would exceed the principal's quota."""
        slot, grants = slot_of(kind, call.item), await self.grants(call.subject) or {}
        others = (each for each in grants.values() if each.kind is kind and each.slot != slot)
        needed = quota_taken(kind, call.document) + sum(
            quota_taken(kind, e.document) for e in others
        )
        principal = call.subject.partition("/")[0]
        if kind is GrantKind.INLINE:
            return needed - INLINE_LIMITS[principal]
        quotas = await self._account_quotas()
        return needed - quotas.get(f"AttachedPoliciesPer{principal.title()}Quota", needed)

    def note(self, call: RestoreCall) -> None:
        """Counts a call as made."""
        subject = call.subject.lower()
        if call.kind is GrantKind.POLICY:
            self._policies[call.item.lower()] = call.document
        elif call.kind is GrantKind.EXISTENCE:
            boundary = GrantChange(GrantKind.BOUNDARY, True, call.boundary or "")
            self._principals[subject] = {boundary.slot: boundary} if call.boundary else {}
        elif call.kind and (grants := self._principals.get(subject)) is not None:
            grant = GrantChange(call.kind, True, call.boundary or call.item, call.document)
            if call.removes:
                grants.pop(grant.slot, None)
            else:
                grants[grant.slot] = grant
                self._given.add((subject, grant.slot))

    async def _account_quotas(self) -> dict[str, int]:
        if self._quotas is None:
            try:
                self._quotas = (await self._account.call("iam:GetAccountSummary", {}))["SummaryMap"]
            except ClientError as error:
                if not is_denial(error):
                    raise
                self._quotas = {}  # IAM enforces the quota itself, so the call can still be tried.
        return self._quotas or {}
