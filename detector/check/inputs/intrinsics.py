"""CloudFormation's intrinsic functions, worked out as far as the template alone allows."""

import re
from dataclasses import dataclass
from typing import Any

from detector.check.inputs.located import Mapping, Sequence
from detector.check.inputs.unknowns import unknown, unknown_name
from detector.policy.documents import as_list
from detector.util.nested import text_at

CHOSEN = "detector:if "
"""Starts the condition key of a statement that an Fn::If chooses."""

# The types for which Ref gives no ARN, and the property that fixes what it does give.
_NAMED_BY = {
    "AWS::IAM::Role": "RoleName",
    "AWS::IAM::User": "UserName",
    "AWS::IAM::Group": "GroupName",
    "AWS::S3::Bucket": "BucketName",
    "AWS::DynamoDB::Table": "TableName",
    "AWS::Lambda::Function": "FunctionName",
    "AWS::ECR::Repository": "RepositoryName",
    "AWS::Logs::LogGroup": "LogGroupName",
    "AWS::SQS::Queue": "",
    "AWS::KMS::Key": "",
}
_SUBSTITUTION = re.compile(r"\$\{([^{}]{1,300})\}")
# CloudFormation's dynamic references, and the variables of the Serverless Framework.
_INNER = r"(?:\$\{[^{}]{1,310}\}|[^{}]){1,2100}+"
_FILLED_IN_LATER = re.compile(
    rf"\{{\{{resolve:{_INNER}\}}\}}"
    rf"|\$\{{(?:(?:self|opt|env|sls|param|cf):|ssm:/|file\(|aws:(?=accountId|region)){_INNER}\}}"
)
# A longer part that could be repeated is left unknown, so that nesting cannot blow a string up.
_LONGEST_PART = 512
_NO_VALUE = object()


class _Statements(list[dict[str, Any]]):
    """The statements that an Fn::If chooses between, which take its place in their list."""


@dataclass(slots=True)
class Resolver:
    """Works out the intrinsic functions in the values of one template."""

    resources: dict[str, Any]
    branch: bool | None = None
    """What every condition is taken to be. With None, a choice between values is unknown."""
    has_chosen: bool = False

    def resolve(self, value: Any) -> Any:
        """The value without functions. AWS::NoValue drops the member or item that it is."""
        if isinstance(value, str):
            return _FILLED_IN_LATER.sub(unknown("reference"), value)
        if isinstance(value, list):
            return self._sequence(value)
        if not isinstance(value, dict):
            return value
        name = next((key for key in value if key.startswith("Fn::") or key == "Ref"), None)
        if name is None:
            return self.members(value)
        # Beside other members it is a macro or a loop, which may add anything.
        return self._call(name, value[name]) if len(value) == 1 else unknown(name)

    def members(self, value: dict[str, Any]) -> Mapping:
        mapping = Mapping(placed_like=value)
        for key, member in value.items():
            if (resolved := self.resolve(member)) is not _NO_VALUE:
                mapping[key] = resolved
        return mapping

    def ref(self, name: str) -> str:
        resource = self.resources.get(name)
        if (named_by := _NAMED_BY.get(text_at(resource, "Type"))) is None:
            return unknown(name)
        fixed = text_at(resource, "Properties", named_by)
        is_plain = 0 < len(fixed) <= _LONGEST_PART and "{" not in fixed
        return fixed if is_plain else unknown_name(name)

    def _sequence(self, value: list[Any]) -> Sequence:
        sequence, positions = Sequence(), getattr(value, "positions", {})
        for index, item in enumerate(value):
            if isinstance(resolved := self.resolve(item), _Statements):
                sequence += resolved
            elif resolved is not _NO_VALUE:
                if index in positions:
                    sequence.positions[len(sequence)] = positions[index]
                sequence.append(resolved)
        return sequence

    def _call(self, name: str, argument: Any) -> Any:
        match name, argument:
            case "Ref", "AWS::NoValue":
                return _NO_VALUE
            case "Ref", str():
                return self.ref(argument)
            case "Fn::GetAtt", str() | [str(), str()]:
                return unknown(".".join(as_list(argument)))
            case "Fn::Sub", str():
                return self._substituted(argument, {})
            case "Fn::Sub", [str(text), dict(variables)]:
                return self._substituted(text, self.members(variables))
            case "Fn::Join", [str(separator), list(parts)] if len(separator) <= _LONGEST_PART:
                return self.resolve(separator.join(map(_as_text, self._sequence(parts))))
            case "Fn::ToJsonString", dict():
                return self.resolve(argument)
            case "Fn::If", [_, if_true, if_false] if self.branch is not None:
                self.has_chosen = True
                return self.resolve(if_true if self.branch else if_false)
            case "Fn::If", [str(condition), if_true, if_false]:
                return self._either({condition: if_true, f"not {condition}": if_false})
        return unknown(name)

    def _either(self, branches: dict[str, Any]) -> _Statements | str:
        """Statements, each under an unknown condition, so that the rest of the policy is known."""
        statements = _Statements()
        for label, branch in branches.items():
            resolved = self.resolve(branch)
            for statement in [] if resolved is _NO_VALUE else as_list(resolved):
                tests = statement.get("Condition", {}) if text_at(statement, "Effect") else None
                equal = tests.get("StringEquals", {}) if isinstance(tests, dict) else None
                if tests is None or not isinstance(equal, dict):
                    return unknown("Fn::If")
                equal = equal | {CHOSEN + label: unknown(label)}
                statements.append(statement | {"Condition": tests | {"StringEquals": equal}})
        return statements or unknown("Fn::If")

    def _substituted(self, text: str, variables: dict[str, Any]) -> Any:
        def filled(match: re.Match[str]) -> str:
            name = match[1].strip()
            if name.startswith("!"):
                return "${" + name[1:] + "}"
            value = _as_text(variables[name]) if name in variables else self.ref(name)
            return value if len(value) <= _LONGEST_PART else unknown(name)

        return self.resolve(_SUBSTITUTION.sub(filled, text))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else unknown("value")
