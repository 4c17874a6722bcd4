IAM_REGIONS = {"aws": "us-east-1", "aws-us-gov": "us-gov-west-1", "aws-cn": "cn-north-1"}
"""IAM is global, and CloudTrail records its calls in one region of each partition."""


def iam_region_for(region: str) -> str:
    if region.startswith("us-gov-"):
        return IAM_REGIONS["aws-us-gov"]
    return IAM_REGIONS["aws-cn" if region.startswith("cn-") else "aws"]
