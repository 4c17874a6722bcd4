"""The holder that a question is about. For a Kubernetes service account, that is its role.

Only the cluster knows which role a service account asks for. So the role is the one that it last
assumed, tried to assume or was associated with, or else the one whose trust policy names it.
"""

from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.access.ledger import LedgerRow
from detector.access.service_accounts import (
    ASSOCIATION,
    ROLE_FACT,
    SERVICE_ACCOUNT,
    service_account_of,
    sub_of,
)
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.policy.evaluation import Request
from detector.policy.patterns import matches
from detector.queries.ledger import find_holder, held_at, unknown_holder
from detector.report.access import Json
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import service_accounts_like
from detector.util.errors import UserError
from detector.util.text import listed

WEB_IDENTITY = "sts:AssumeRoleWithWebIdentity"
_AUDIENCE = "sts.amazonaws.com"  # EKS's default.
_POD_IDENTITY = "pods.eks.amazonaws.com"
_MOST_WEIGHED = 50


class Binding(NamedTuple):
    """One way in which a service account has a role, or had it."""

    role: SubjectKey
    via: str
    """`web-identity`, `trust-policy` or `pod-identity`."""
    assuming: Request
    """The call that gives its pods the role."""
    last_at: int
    """When it last made that call or was associated. Zero if that was not seen."""
    is_current: bool
    gate: SubjectKey | None
    """The association or OIDC provider without which it gets nothing."""


class Target(NamedTuple):
    """The holder that a question is answered for."""

    key: SubjectKey
    service_account: str | None = None
    bindings: tuple[Binding, ...] = ()
    """For a service account, the ways in which it has a role, the likeliest first."""

    @property
    def associations(self) -> list[SubjectKey]:
        own = (
            binding
            for binding in self.bindings
            if binding.via == "pod-identity" and binding.role == self.key
        )
        return [binding.gate for binding in own if binding.gate]

    def as_json(self) -> Json:
        if not self.bindings:
            return self.key._asdict() | {"service_account": None}
        others = dict.fromkeys(
            binding.role for binding in self.bindings if binding.role != self.key
        )
        described = {"subject": self.service_account, "via": self.bindings[0].via}
        described_others = [{"subject": role.subject, "account": role.account} for role in others]
        return self.key._asdict() | {"service_account": described | {"others": described_others}}


def find_target(
    ledger: StoredLedger,
    text: str,
    account: str | None,
    region: str | None,
    at: int,
    *,
    prefers_ledger: bool = True,
) -> Target:
    connection, text = ledger.connection, text.strip()
    subject = service_account_of(text) or text
    if not subject.lower().startswith(SERVICE_ACCOUNT):
        return Target(find_holder(connection, text, account, region, prefers_ledger=prefers_ledger))
    subject = subject.lower()
    if subject.count("/") != 2:
        raise UserError(f"Expected serviceaccount/NAMESPACE/NAME, got {text!r}")
    listings = [
        listing
        for listing in service_accounts_like(connection, subject)
        if account in (None, listing.key.account) and matches(listing.key.subject, subject)
    ]
    # A trust policy for a whole namespace says less than anything that names the service account.
    listings = [listing for listing in listings if listing.key.subject == subject] or listings
    ways = sorted(filter(None, (listing.through for listing in listings)), key=str)[:_MOST_WEIGHED]
    found = filter(None, (_binding(ledger, subject, key, at) for key in ways))
    if not (bindings := sorted(found, key=_likelihood, reverse=True)):
        raise unknown_holder(connection, subject, account)
    best = bindings[0]
    rivals = {
        binding.role
        for binding in bindings
        if _likelihood(binding) == _likelihood(best)
        or (binding.is_current and binding.role.account != best.role.account)
    }
    if len(roles := sorted({best.role, *rivals}, key=str)) > 1:
        choices = listed([str(role) for role in roles], joiner="or")
        raise UserError(f"{subject} could have {choices}; give --account, or ask about the role")
    return Target(best.role, subject, tuple(bindings))


def _likelihood(binding: Binding) -> tuple[int, bool]:
    return binding.last_at, binding.is_current


def _binding(ledger: StoredLedger, subject: str, key: SubjectKey, at: int) -> Binding | None:
    """The service account's binding through `key`: a role or a pod identity association."""
    if not key.subject.startswith(ASSOCIATION):
        return _by_web_identity(ledger, subject, key, at)

    def gives_role(row: LedgerRow) -> bool:
        return row.grant.name == ROLE_FACT and row.grant.puts

    if not (puts := list(filter(gives_role, ledger.rows(key, 0, at)))):
        return None
    arn = puts[-1].grant.document or ""
    role = SubjectKey.of(Arn.parse(arn).account or key.account, subject_of_arn(arn) or arn)
    _, namespace, name = subject.split("/")
    tags = {"namespace": namespace, "service-account": name}
    context = {f"aws:requesttag/kubernetes-{tag}": [value] for tag, value in tags.items()}
    assuming = Request("sts:AssumeRole", None, context, _POD_IDENTITY)
    is_current = bool(ledger.slots(key, at))
    return Binding(role, "pod-identity", assuming, puts[-1].time * is_current, is_current, key)


def _by_web_identity(ledger: StoredLedger, subject: str, role: SubjectKey, at: int) -> Binding:
    sub, holdings = sub_of(subject), held_at(ledger, role, at)

    def assuming(provider: str) -> Request:
        issuer = provider.rpartition(":oidc-provider/")[2].lower()
        claims = {f"{issuer}:sub": [sub], f"{issuer}:aud": [_AUDIENCE]}
        return Request(WEB_IDENTITY, None, claims, provider)

    def is_admitted(provider: str) -> bool:
        return holdings.decide(assuming(provider), admitting=True).outcome != "denied"

    tries = [
        (time, use.principal)
        for use, outcomes in ledger.usage(role, WEB_IDENTITY, 0, at).items()
        for minutes in (outcomes.succeeded, outcomes.denied)
        if use.sub == sub and use.principal and (time := minutes.last(0, at))
    ]
    trust = holdings.grants.get((GrantKind.TRUST, ""))
    named = (
        name
        for statement in (trust.statements if trust else ())
        for name in statement.principals.values
    )
    trusted = [name for name in named if ":oidc-provider/" in name]
    last_at, provider = max(tries or [(0, max(trusted or ["no provider"], key=is_admitted))])
    gate = (name := subject_of_arn(provider)) and SubjectKey.of(role.account, name)
    via = "web-identity" if tries else "trust-policy"
    return Binding(role, via, assuming(provider), last_at, is_admitted(provider), gate or None)
