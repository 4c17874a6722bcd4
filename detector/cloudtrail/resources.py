"""The table of resource types. By its name, URL or ARN, a queue is the subject `queue/NAME`."""

import re
from dataclasses import dataclass
from functools import cached_property

_LAST_PART = r"(?:.*/)?([^/]+)/*"  # After an IAM path, or at the end of a queue's URL.
SECRET_SUFFIX = "-??????"
"""Ends the ARN of a secret that was asked for by name. AWS appends six random characters."""
ANY_SECRET_SUFFIX = r"-(?:[A-Za-z\d]{6}|\?{6})"
# A name is whole, even `db-backup`. An ARN that ends like that is a full one, as AWS reads it too.
_SECRET_NAME = f"(.+?)(?(1)(?:{ANY_SECRET_SUFFIX})?)"


@dataclass(frozen=True)
class ResourceType:
    name: str
    service: str
    arn_start: str
    """The ARN between the service and the name. A type without `{region}` is global."""
    named_by: tuple[str, ...] = ()
    """The request parameters that name the resource. A path from `/` is in the whole record."""
    deleted_by: str | None = None
    """The call that deletes the resource, if the ledger follows its grants."""
    spelling: str = "(.+)"
    """A pattern whose group is the name, in such a parameter or in the rest of the ARN.

    It can tell the two apart by group 1, which is the start of an ARN.
    """
    console: str | None = None
    """The resource's page in the AWS console."""

    def arn(self, name: str, partition: str, region: str = "", account: str = "") -> str:
        start = self.arn_start.format(region=region, account=account)
        return f"arn:{partition}:{self.service}:{start}{name}"

    def subject(self, text: str) -> str:
        """`function/f` from `f`, `f:live` or the function's ARN."""
        found = self._pattern.fullmatch(text)
        return f"{self.name}/{found[2] if found else re.split('[/:]', text)[-1]}"

    def subject_of_arn(self, arn: str) -> str | None:
        """The ARN's subject, if the ARN is that of one resource of this type."""
        found = self._pattern.fullmatch(arn)
        return f"{self.name}/{found[2]}" if found and found[1] and found[2] != "*" else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"({self.arn('', '[^:]*', '[^:]*', '[^:]*')})?{self.spelling}", re.DOTALL)


# Where a request or an ARN fits several rows, the first gives the subject.
# fmt: off
RESOURCE_TYPES = {row.name: row for row in (
    *(ResourceType(kind, "iam", f":{{account}}:{kind}/", (f"{kind}Name",),
                   f"iam:Delete{kind.title()}", _LAST_PART, f"iam/home#/{kind}s/details/{{name}}")
      for kind in ("role", "user", "group")),
    # AWS's own policies are apart, since an account can reuse their names.
    ResourceType("aws-policy", "iam", ":aws:policy/", spelling=_LAST_PART),
    ResourceType("policy", "iam", ":{account}:policy/", ("policyArn", "policyName"),
                 "iam:DeletePolicy", _LAST_PART, "iam/home#/policies"),
    ResourceType("instance-profile", "iam", ":{account}:instance-profile/",
                 ("instanceProfileName",), "iam:DeleteInstanceProfile", _LAST_PART),
    ResourceType("oidc-provider", "iam", ":{account}:oidc-provider/",
                 ("openIDConnectProviderArn", "url"), spelling="(?:https://)?(.+)"),
    ResourceType("bucket", "s3", "::", ("bucketName",), "s3:DeleteBucket", "([^/:]+)(?:/.*)?",
                 "s3/buckets/{name}?tab=permissions"),
    ResourceType("queue", "sqs", "{region}:{account}:", ("queueUrl", "queueName"),
                 "sqs:DeleteQueue", _LAST_PART),
    ResourceType("topic", "sns", "{region}:{account}:", ("topicArn", "name"), "sns:DeleteTopic",
                 "([^/:]+)(?::[^:]*)?"),
    ResourceType("key", "kms", "{region}:{account}:key/",
                 ("keyId", "/responseElements.keyMetadata.keyId"), "kms:ScheduleKeyDeletion",
                 _LAST_PART, "kms/home?region={region}#/kms/keys/{name}"),
    ResourceType("function", "lambda", "{region}:{account}:function:", ("functionName",),
                 spelling=r"(?:\d+:function:)?([^:]+)(?::[^:]*)?"),
    ResourceType("repository", "ecr", "{region}:{account}:repository/", ("repositoryName",),
                 "ecr:DeleteRepository"),
    ResourceType("secret", "secretsmanager", "{region}:{account}:secret:",
                 ("/responseElements.name", "secretId", "name"), "secretsmanager:DeleteSecret",
                 _SECRET_NAME, "secretsmanager/secret?name={name}&region={region}"),
    ResourceType("cluster", "eks", "{region}:{account}:cluster/", ("clusterName", "name"),
                 "eks:DeleteCluster", "([^/:]+)", "eks/home?region={region}#/clusters/{name}"),
)}
# fmt: on
TYPES_OF_SERVICE = {
    service: [row for row in RESOURCE_TYPES.values() if row.service == service]
    for service in {row.service for row in RESOURCE_TYPES.values()}
}
