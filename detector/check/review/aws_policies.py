"""The few of AWS's managed policies that are known without being read.

CDK and SAM attach the Lambda ones to nearly every role. Left unknown, they might allow anything,
and no loss of such a role would be certain. A copy in the ledger or the plan is used first.
"""

import json

_LOGS = "logs:CreateLogGroup logs:CreateLogStream logs:PutLogEvents"
_ACTIONS = {
    "AdministratorAccess": "*",
    "AWSLambdaBasicExecutionRole": _LOGS,
    "AWSLambdaVPCAccessExecutionRole": (
        f"{_LOGS} ec2:CreateNetworkInterface ec2:DescribeNetworkInterfaces ec2:DescribeSubnets "
        "ec2:DeleteNetworkInterface ec2:AssignPrivateIpAddresses ec2:UnassignPrivateIpAddresses"
    ),
}
AWS_POLICIES = {
    f"aws-policy/{name.lower()}": json.dumps(
        {"Statement": {"Effect": "Allow", "Action": actions.split(), "Resource": "*"}}
    )
    for name, actions in _ACTIONS.items()
}
"""Each document, by its policy's subject."""
