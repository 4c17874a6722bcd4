"""Size limits as IAM counts them, and what a policy could shed."""

from functools import lru_cache, partial
from typing import Any

from detector.policy.documents import as_list, compact, document_size
from detector.policy.syntax import plain_document, statements
from detector.util.grouping import grouped
from detector.util.text import listed

INLINE_LIMITS = {"role": 10_240, "group": 5_120, "user": 2_048}
MANAGED_LIMIT = 6_144

INLINE_FIX = (
    "The limit cannot be raised, and more inline policies do not help: split statements off into "
    "managed policies, or shorten them with wildcards."
)
MANAGED_FIX = "The limit cannot be raised: split the statements over several managed policies."
TRUST_FIX = "Merge its statements, or ask Service Quotas for a longer role trust policy."
RESOURCE_FIX = "The limit cannot be raised: merge statements, or grant through IAM policies."

_compact = partial(compact, sort_keys=True)


def describe_size(text: str, limit: int | None) -> str:
    of = f" of {limit:,}" if limit else ""
    size = f"The document is about {document_size(text):,}{of} characters, whitespace not counted."
    return f"{size} {describe_savings(text)}".strip()


@lru_cache(maxsize=64)
def describe_savings(text: str) -> str:
    found = statements(plain_document(text))
    bodies = [{key: statement[key] for key in statement if key != "Sid"} for _, statement in found]
    twins = grouped((_compact(body), path) for (path, _), body in zip(found, bodies, strict=True))
    repeated = [paths for paths in twins.values() if len(paths) > 1]
    notes = [f"{listed(paths)} are identical." for paths in repeated[:3]]
    merged = _merged(_merged(bodies, "Action"), "Resource")
    if len(merged) < len(bodies) and (saved := len(_compact(bodies)) - len(_compact(merged))) > 0:
        change = f"Merging its {len(bodies)} statements into {len(merged)}"
        notes.append(f"{change} would save about {saved:,} characters.")
    return " ".join(notes)


def _merged(bodies: list[dict[str, Any]], element: str) -> list[dict[str, Any]]:
    """The statements, with those that differ only in `element` made into one."""
    groups = grouped(
        (_compact(body | {element: None} if element in body else body), body) for body in bodies
    )
    merged = []
    for first, *others in groups.values():
        all_values = (value for body in (first, *others) for value in as_list(body.get(element)))
        values = list({_compact(value): value for value in all_values}.values())
        merged.append({**first, element: values} if others and len(values) > 1 else first)
    return merged
