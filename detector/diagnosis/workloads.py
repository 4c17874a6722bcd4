"""Errors that Lambda, ECS and Kubernetes report on behalf of a workload."""

import re
from dataclasses import replace

from detector.diagnosis.causes import diagnose
from detector.diagnosis.denials import DenialDiagnosis, access_denied, who_is
from detector.diagnosis.explain.context import ERROR_CODE
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.finding import Cause, Diagnosis

_UNREACHED = re.compile(
    r"(?i)deadline exceeded|i/o timeout|send request failed|connection issue|no such host"
)
_EXECUTION_ROLE = "ECS does this with the task execution role, not the task role."


def function_key(refusal: Refusal, _: Captured) -> Diagnosis:
    denial = access_denied(replace(refusal, action="kms:Decrypt"), {})
    detail = f"Lambda could not decrypt what the function needs to start. {denial.detail}"
    request = denial.request
    is_guardrail = request.reason and not re.search(
        "(identity|resource)-based.*allows", request.reason
    )
    if is_guardrail:
        return replace(denial, detail=detail)
    suspects = (
        "an execution role that was deleted and created again, so that Lambda's KMS grant is stale",
        "with a key of your own, a key policy or a policy of the role that lacks kms:Decrypt",
    )
    fix = (
        "If the role was recreated, switch the function to another role and back, so that Lambda "
        "makes a new grant. Otherwise allow the role kms:Decrypt on the function's key."
    )
    return DenialDiagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects, request=request)


def task_start(refusal: Refusal, captured: Captured) -> Diagnosis:
    """Diagnoses an ECS task that could not fetch what it needs, by the error that ECS quotes."""
    quoted = refusal.message.partition(captured["step"])[2]
    if _UNREACHED.search(quoted):
        detail = (
            "The task could not reach the service. That is a fault of the network, not a denial."
        )
        fix = (
            "Give the task's subnet a route to the service: a NAT gateway, a public address or VPC "
            "endpoints. Its security group must let port 443 out."
        )
        return Diagnosis(Cause.UNKNOWN, detail, fix)
    code = ERROR_CODE.search(quoted)
    if inner := diagnose(replace(refusal, message=quoted, code=code and code[1])):
        return replace(inner, detail=f"{inner.detail} {_EXECUTION_ROLE}")
    suspects = (
        "a task execution role that may not read the secret, the registry or the log group",
        "a secret, parameter or log group that does not exist in that region",
        "a subnet with no route to the service",
    )
    detail = f"The task could not fetch what it needs to start. {_EXECUTION_ROLE}"
    fix = "Read the end of the task's stoppedReason, with `aws ecs describe-tasks`."
    return Diagnosis(Cause.UNKNOWN, detail, fix, suspects=suspects)


def kubernetes_forbidden(_: Refusal, captured: Captured) -> Diagnosis:
    user = captured["user"].replace(" ", "")
    detail = f"Kubernetes does not let {who_is(user)} {captured['verb']} {captured['resource']}."
    suspects: tuple[str, ...] = ()
    if user.startswith("system:serviceaccount:"):
        detail += " For a service account RBAC decides that, and IAM has no say."
        fix = "Bind a Role or ClusterRole that allows it to the service account."
    elif user == "system:anonymous":
        detail += " The request had no credentials."
        fix = "Give the client a token. On EKS, `aws eks update-kubeconfig` sets that up."
    else:
        detail += " The cluster knows the caller, and its IAM policies have no say in this."
        suspects = (
            "on EKS, an access entry with no access policy, or with one for other namespaces",
            "a group in the access entry or in aws-auth that no RBAC binding names",
        )
        fix = (
            "On EKS, look with `aws eks list-associated-access-policies`. Give the access entry an "
            "access policy that allows this, or bind its group to a Role that does."
        )
    return Diagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects)
