"""The resources in the output of `terraform show -json`, and what applying them deletes first."""

import re
from pathlib import Path
from typing import Any

import msgspec

from detector.check.inputs.deferred import fill_in_documents
from detector.check.inputs.fields import unevaluated
from detector.check.inputs.model import Holder, Resource, plain
from detector.check.inputs.plan import Plan, ResourceChange, inline_policies, marked_paths
from detector.check.inputs.report import Report, UnreadableError
from detector.check.inputs.resources import check_resources
from detector.check.inputs.sources import Sources
from detector.check.review.organization_steps import steps_in_plan
from detector.check.review.replacements import add_dependents, gap_findings
from detector.check.review.terraform import read_grants
from detector.policy.documents import same_document
from detector.util.nested import text_at
from detector.util.text import listed

_AWS_TYPE = re.compile(r"aws(?:cc)?_(\w+)")
_INLINE_TYPE = re.compile(r"aws(?:cc)?_iam_(role|user|group)_policy")
_HOLDER_TYPE = re.compile(r"aws_iam_(role|user|group)")
_RUNS_AS = re.compile(r"(\w+_)?(role|role_arn|instance_profile)")
_CARRIES_POLICY = re.compile(r"aws_iam_role|aws_\w+_policy(_attachment)?")


def check_plan(text: str, source: Path) -> Report:
    try:
        plan = Plan(text)
    except msgspec.ValidationError as error:
        raise UnreadableError(f"not a plan as `terraform show -json` writes it: {error}") from None
    sources = Sources(source, plan.module_sources())
    fill_in_documents(plan, sources)
    reader = _Reader(plan)
    report = Report(planned=read_grants(plan), locate=sources.place_of)
    report.findings += gap_findings(plan)
    add_dependents(plan, report.planned)
    report.organization = steps_in_plan(plan)
    compared = {resource.address for resource in report.planned}
    others = (planned for planned in plan.changes if planned.address not in compared)
    report.skipped += filter(None, map(_unevaluated, others))
    if plan.errored:
        report.skipped.append("planning failed, so the plan is not complete")
    elif not plan.is_complete:
        report.skipped.append("what the plan leaves out, as with -target or deferred changes")
    if not plan.has_changes:
        report.skipped.append("the plan has no resource_changes, so no deletion can be seen")
    kept = [planned for planned in plan.changes if planned.change.after is not None]
    return check_resources(map(reader.resource, kept), report)


def _unevaluated(planned: ResourceChange) -> str | None:
    """A note if the change may take away access that is not compared."""
    change = planned.change
    # Anything new only gives, but for a boundary.
    if change.actions == ["no-op"] or not (change.before or "boundary" in planned.type):
        return None
    before, after = change.before or {}, change.after or {}
    changed = {key: value for key, value in before.items() if value and value != after.get(key)}
    resource = Resource(address=planned.address, type=_type_of(planned), values=changed)
    if note := unevaluated(resource):
        return note
    swapped = [key for key in changed if _RUNS_AS.fullmatch(key) and after.get(key)]
    if swapped and resource.type:
        return f"{planned.address}: {swapped[0]} changes, and the two roles are not compared"
    return None


def _type_of(planned: ResourceChange) -> str:
    of_aws = _AWS_TYPE.fullmatch(planned.type)
    return plain(of_aws[1]) if of_aws else ""


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.deleted: dict[Holder, set[str]] = {}
        """Inline policies that go away with a resource of their own."""
        for planned in plan.changes:
            before, inline = planned.change.before or {}, _INLINE_TYPE.fullmatch(planned.type)
            if inline and "delete" in planned.change.actions:
                holder = Holder(inline[1], _holder_name(before, inline[1]), self._scope(planned))
                self.deleted.setdefault(holder, set()).add(_policy_name(before))

    def resource(self, planned: ResourceChange) -> Resource:
        change, holder = planned.change, self._holder(planned)
        before, values = change.before or {}, dict(change.after or {})
        deleted = self.deleted.get(holder, set()) if holder else set()
        old, new = inline_policies(before), inline_policies(values)
        gone = [name for name in old if not same_document(old[name], new.get(name))]
        unknown = (
            path for path in marked_paths(change.after_unknown) if self._is_set(planned, path)
        )

        resource = Resource(
            address=planned.address,
            type=_type_of(planned),
            values=values,
            holders=[holder] if holder else [],
            by_terraform=planned.type.startswith("aws_"),
            policy_name=_policy_name(values) or None,
            unknown=dict.fromkeys(unknown),
            sensitive=frozenset(marked_paths(change.after_sensitive)),
        )
        if "create" not in change.actions:
            resource.accepted = [value for key, value in before.items() if values.get(key) == value]
            resource.accepted += [new[name] for name in old if name not in gone]
        if deleted & old.keys() and before.get("inline_policy") == values.get("inline_policy"):
            kept = (name for name in old if name not in deleted)
            values["inline_policy"] = [{"name": name, "policy": old[name]} for name in kept]

        if change.actions == ["delete", "create"] and _CARRIES_POLICY.fullmatch(planned.type):
            resource.loss = (
                f"The plan will delete the working {planned.address} before it creates this one, "
                "leaving nothing in its place."
            )
        elif change.actions == ["update"]:
            resource.inline_loss = _inline_loss(gone)
        elif change.actions == ["create"]:
            resource.inline_loss = _inline_loss(sorted(deleted))
        return resource

    def _scope(self, planned: ResourceChange) -> str:
        return self.plan.provider(planned) or "aws"

    def _is_set(self, planned: ResourceChange, path: str) -> bool:
        """Whether the configuration sets the attribute, and does not leave it to AWS."""
        return "[" in path or self.plan.is_set(planned, path) is not False

    def _holder(self, planned: ResourceChange) -> Holder | None:
        after = planned.change.after or {}
        if own := _HOLDER_TYPE.fullmatch(planned.type):
            return Holder(own[1], str(after.get("name") or planned.address), self._scope(planned))
        inline = _INLINE_TYPE.fullmatch(planned.type)
        if inline and (name := _holder_name(after, inline[1])):
            return Holder(inline[1], name, self._scope(planned))
        # The name of a role that the plan creates is not known, but the reference to it is.
        target = inline and self.plan.one_referred_to(planned, inline[1], f"aws_iam_{inline[1]}")
        return self._holder(target) if target else None


def _holder_name(values: Any, kind: str) -> str:
    """An inline policy's role, user or group. The provider `awscc` has the longer spelling."""
    return text_at(values, kind) or text_at(values, f"{kind}_name")


def _policy_name(values: Any) -> str:
    return text_at(values, "name") or text_at(values, "policy_name")


def _inline_loss(names: list[str]) -> str | None:
    if not names:
        return None
    what = f"inline {'policy' if len(names) == 1 else 'policies'} {listed(names)}"
    return f"The plan will delete the working {what}, and AWS will refuse the replacement."
