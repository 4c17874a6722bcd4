"""The shapes by themselves, as a rule file without `grants` gets them."""

from functools import partial

from detector.rules.loading import load_rules
from detector.rules.schema import consults_ledger
from tests.correlation import folding

_WITHOUT_LEDGER = {
    "iam-inline-policy-lost": {"grants": []},
    "iam-attachment-lost": {"grants": []},
    "iam-managed-policy-lost": {"grants": []},
    "s3-bucket-policy-lost": {"grants": []},
    "iam-policy-undone": {"standing_after": None},
    "iam-removal-caused-denials": {
        "grants": [],
        "within": "1h",
        "quiet": "1h",
        "subject": "principal",
        "item": "requestParameters.policyName",
        "remove": "iam:DeleteRolePolicy",
        "apply": "iam:PutRolePolicy",
        "create": "iam:CreateRole",
        "destroy": "iam:DeleteRole",
    },
}
PLAIN_RULES = {
    rule.id: rule
    for rule in load_rules(overrides=_WITHOUT_LEDGER).values()
    if not consults_ledger(rule)
}

incidents = partial(folding.incidents, rules=PLAIN_RULES)
only = partial(folding.only, rules=PLAIN_RULES)
spans = partial(folding.spans, rules=PLAIN_RULES)
