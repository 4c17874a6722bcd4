"""A shared secret stays out of the log, also under a key that the refused document misspells."""

import pytest

from detector.policy.secrets import Quoting


@pytest.mark.parametrize(
    "key", ["aws:Referrer", "aws:User-Agent", "aws:ExternalId", "sts::ExternalID"]
)
def test_a_document_with_a_misspelt_key_is_not_quoted(key):
    assert not Quoting.NO_SECRETS.allows(
        f'{{"Condition": {{"StringEquals": {{"{key}": "7f3a"}}}}}}'
    )
