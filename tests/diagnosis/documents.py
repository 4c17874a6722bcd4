"""Policies for the tests to bend."""

import json

ROOT = {"AWS": "arn:aws:iam::111122223333:root"}
GONE = object()


def statement(**changes):
    base = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::reports/*"}
    return {key: value for key, value in (base | changes).items() if value is not GONE}


def document(*statements, **top_level):
    return json.dumps({"Version": "2012-10-17", "Statement": list(statements)} | top_level)


def identity(**changes):
    return document(statement(**changes))


def trust(**changes):
    return identity(**{"Principal": ROOT, "Action": "sts:AssumeRole", "Resource": GONE} | changes)


def bucket(**changes):
    return identity(**{"Principal": ROOT} | changes)


def key(**changes):
    return identity(**{"Principal": ROOT, "Action": "kms:*", "Resource": "*"} | changes)


def of_size(characters, letter="a"):
    """A valid policy of exactly this size, as IAM counts."""
    spare = characters - len(identity(Resource="arn:aws:s3:::").replace(" ", ""))
    return identity(Resource="arn:aws:s3:::" + letter * spare)
