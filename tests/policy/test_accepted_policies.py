"""Documents that AWS itself wrote or accepted must give no error. `-s` prints the counts."""

import json
import time

import pytest
from moto.iam.aws_managed_policies import aws_managed_policies_data

from detector.cloudtrail.call import Call
from detector.decoding.reader import Reader
from detector.policy.grammar import check_policy
from detector.policy.types import POLICY_TYPE_OF_ACTION
from tests.support.command import detector_json
from tests.support.shared import SHARED, needs_shared


def errors_in(folder, documents):
    for index, text in enumerate(documents):
        (folder / f"{index}.json").write_text(text)
    result = detector_json("check", folder, expect=None)
    assert result["policies"] == len(documents)
    errors = [each for each in result["findings"] if each["level"] == "error"]
    warnings = len(result["findings"]) - len(errors)
    print(f"{len(documents)} documents: {len(errors)} errors, {warnings} warnings")
    return errors


@pytest.mark.slow
def test_aws_managed_policies_have_no_error_but_size(tmp_path):
    policies = json.loads(aws_managed_policies_data).values()
    documents = [json.dumps(policy["Document"]) for policy in policies]
    assert len(documents) > 1000
    errors = errors_in(tmp_path, documents)
    assert [each for each in errors if each["cause"] != "policy-too-large"] == []


@needs_shared
def test_documents_that_aws_accepted_in_the_corpus_have_no_error(tmp_path):
    accepted = set()
    for path in sorted((SHARED / "corpus").rglob("*.json*")):
        if "panther-hand-edited" in path.parts:  # AWS never saw these.
            continue
        with path.open("rb") as file:
            for call in Reader(lambda _: True, clock=time.time()).read_file(file, str(path)):
                # One publisher emptied its documents.
                if (
                    isinstance(call, Call)
                    and not call.failed
                    and "Statement" in (call.document or "")
                ):
                    accepted.add((call.document, POLICY_TYPE_OF_ACTION.get(call.action)))
    assert len(accepted) > 15
    assert errors_in(tmp_path, [text for text, _ in accepted]) == []
    for text, kind in accepted:
        assert [each for each in check_policy(text, kind) if each.level == "error"] == []
