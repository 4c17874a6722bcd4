"""The permissions whose calls an ordinary trail lacks: they are data events, or never recorded."""

from functools import lru_cache

from detector.policy.patterns import matches

_ACTIONS = {
    "aoss": "*AccessAll",
    "appsync": "GraphQL",
    "aps": "RemoteWrite QueryMetrics",
    "cloudwatch": "PutMetricData GetMetricData",
    "dynamodb": "*Item Query Scan PartiQL* GetRecords GetShardIterator",
    "ec2messages": "*",
    "elasticfilesystem": "Client*",
    "es": "ESHttp*",
    "events": "PutEvents",
    "execute-api": "*",
    "firehose": "PutRecord*",
    "iot": "Connect Publish Receive Subscribe",
    "kafka-cluster": "*",
    "kinesis": "PutRecord* GetRecords GetShardIterator SubscribeToShard",
    "lambda": "Invoke*",
    "logs": "PutLogEvents",
    "neptune-db": "*",
    "rds-data": "*",
    "rds-db": "*",
    "s3": "GetObject* PutObject* DeleteObject* RestoreObject ListBucket ListBucketVersions "
    "AbortMultipartUpload ListMultipartUploadParts Replicate*",
    "s3express": "CreateSession",
    "sagemaker": "InvokeEndpoint*",
    "ses": "Send*",
    "sns": "Publish",
    "sqs": "SendMessage ReceiveMessage DeleteMessage ChangeMessageVisibility",
    "ssmmessages": "*",
    "xray": "PutTraceSegments PutTelemetryRecords GetSampling*",
}
DATA_ACTIONS = {
    service: [f"{service}:{name}" for name in names.split()] for service, names in _ACTIONS.items()
}
"""By service, as patterns."""


@lru_cache(maxsize=8192)
def data_service(permission: str) -> str | None:
    """The permission's service, such as `s3`, if its calls are data events."""
    service = permission.partition(":")[0].lower()
    patterns = DATA_ACTIONS.get(service, ())
    return service if any(matches(one, permission, cased=False) for one in patterns) else None


def bucket_kind(name: str) -> str:
    """Stands for one bucket's data events, which a trail may log alone. No name is any bucket."""
    return f"bucket/{name or '*'}"
