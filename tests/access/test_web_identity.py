"""A denied web identity is a sign only if its own `sub` and `aud` are no longer trusted."""

import json

import pytest

from tests.access.stories import found
from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, record

ISSUER = "oidc.eks.eu-west-1.amazonaws.com/id/AB12"
PROVIDER = f"arn:aws:iam::{ACCOUNT}:oidc-provider/{ISSUER}"
WEB, JOBS, STRANGER = (f"system:serviceaccount:{e}" for e in ("shop:web", "shop:jobs", "lab:web"))
STS, OTHER_AUDIENCE = "sts.amazonaws.com", "api://shop"
PAGE = ["critical iam-removal-caused-denials role/api open"]


def trusting(sub, aud=STS, operator="StringEquals", issuer=ISSUER, provider=PROVIDER):
    statement = {
        "Effect": "Allow",
        "Principal": {"Federated": provider},
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Condition": {operator: {f"{issuer}:sub": sub, f"{issuer}:aud": aud}},
    }
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def edit(before, after):
    return [iam.create(LONG_AGO, trust=before), iam.set_trust(0, after)]


def turned_away(sub, aud=STS, at=60, provider=PROVIDER, without=None):
    identity = {
        "type": "WebIdentityUser",
        "principalId": f"{provider}:{aud}:{sub}",
        "userName": sub,
        "identityProvider": provider,
    }
    identity.pop(without, None)
    request = {"roleArn": f"arn:aws:iam::{ACCOUNT}:role/api"}
    error = ("AccessDenied", "An unknown error occurred")
    call = record(at, "sts:AssumeRoleWithWebIdentity", request, error=error, agent="Boto3")
    return call | {"userIdentity": identity}


@pytest.mark.parametrize(
    "before",
    [trusting([WEB, JOBS]), trusting("system:serviceaccount:shop:*", operator="StringLike")],
)
@pytest.mark.parametrize(
    ("denial", "expected"),
    [
        pytest.param(turned_away(JOBS), PAGE, id="the removed sub"),
        pytest.param(turned_away(STRANGER), [], id="a stranger"),
        pytest.param(turned_away(WEB), [], id="a sub that is still trusted"),
        pytest.param(turned_away(JOBS, OTHER_AUDIENCE), [], id="an audience never trusted"),
        pytest.param(turned_away(JOBS, without="principalId"), PAGE, id="no audience recorded"),
        pytest.param(turned_away(STRANGER, without="userName"), PAGE, id="no sub recorded"),
    ],
)
def test_a_sub_is_removed(before, denial, expected):
    assert found(*edit(before, trusting(WEB)), denial) == expected


def test_an_audience_is_removed():
    story = edit(trusting(WEB, [STS, OTHER_AUDIENCE]), trusting(WEB))
    assert found(*story, turned_away(WEB, OTHER_AUDIENCE)) == PAGE
    assert found(*story, turned_away(WEB)) == []


def test_a_provider_that_has_no_arn():
    google = {"issuer": "accounts.google.com", "provider": "accounts.google.com"}
    story = edit(trusting(["1", "2"], **google), trusting("1", **google))
    assert found(*story, turned_away("2", provider=google["provider"])) == PAGE
    assert found(*story, turned_away("3", provider=google["provider"])) == []


def test_only_its_own_earlier_denials_excuse_a_sub():
    story = [*edit(trusting([WEB, JOBS]), trusting(WEB)), turned_away(JOBS)]
    assert found(*story, turned_away(STRANGER, at=-600)) == PAGE
    assert found(*story, turned_away(JOBS, at=-600)) == []
