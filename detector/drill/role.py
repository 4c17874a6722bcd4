"""The role that a drill acts on. All of a drill's calls to AWS are made here."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from detector.access.drill import POLICY_NAME, drill_document, drill_run
from detector.alerting.drills import DrillRun
from detector.policy.documents import as_list
from detector.restore.account import Access, Account, entered
from detector.sources.aws import AWS_ERRORS, advice, error_code, unless_missing
from detector.sources.iam import NoAccessError, own_identity

_TRUST = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Deny", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}],
}
# By this, a drill also knows the role of one that was killed.
_TEMPORARY = "Created by detector drill, which deletes it again. Nothing can assume it."
# CloudTrail's times are whole seconds, and a put and a removal in one second are a healthy edit.
_NEXT_SECOND = 1.2


class DrillError(Exception):
    """Why a stage failed."""


class DrillRole:
    """The drill's role. One that exists is left with its policy, and a new one is deleted."""

    def __init__(self, name: str, run: str, account: str | None, access: Access) -> None:
        self.name, self.account, self._run, self._access = name, account, run, access
        self._partition = ""
        self._is_temporary = self._may_lack_policy = False

    async def locate(self) -> DrillRun:
        """Finds the account, where none was given."""
        try:
            own = await own_identity()
        except AWS_ERRORS as error:
            raise DrillError(advice(error, "sts:GetCallerIdentity")) from None
        self._partition, self.account = own.partition, self.account or own.account
        if self.account == own.account:
            self._access = self._access._replace(role=None)
        elif not self._access.role:
            raise DrillError(f"these credentials are for account {own.account}; give --assume")
        return DrillRun(self.account, self.name, self._run)

    async def prepare(self) -> str:
        async with self._entered() as account:
            if role := await self._read(account):
                await self._refuse_if_in_use(account, role)
            self._is_temporary = role is None or role.get("Description") == _TEMPORARY
            if role is None:
                trust = json.dumps(_TRUST)
                await self._call(
                    account, "CreateRole", AssumeRolePolicyDocument=trust, Description=_TEMPORARY
                )
                await asyncio.sleep(_NEXT_SECOND)
            await self._put(account)
        return f"put the policy on {'' if role else 'the new '}role/{self.name}"

    async def lose_policy(self) -> str:
        await asyncio.sleep(_NEXT_SECOND)
        async with self._entered() as account:
            self._may_lack_policy = True
            await self._call(account, "DeleteRolePolicy", PolicyName=POLICY_NAME)
            try:
                await self._put(account, malformed=True)
            except ClientError as error:
                if error_code(error) != "MalformedPolicyDocument":
                    raise
                return "deleted the policy, and IAM refused a malformed one"
        raise DrillError("IAM accepted a malformed policy")

    async def restore_policy(self) -> str:
        await asyncio.sleep(_NEXT_SECOND)
        async with self._entered() as account:
            await self._put(account)
        self._may_lack_policy = False
        return "put the policy back"

    async def clean_up(self) -> str:
        try:
            if self._is_temporary:
                return await self._delete()
            return await self.restore_policy() if self._may_lack_policy else "nothing to undo"
        except DrillError as error:
            left = "may be left behind" if self._is_temporary else "may lack its policy"
            raise DrillError(
                f"{error}; role/{self.name} {left}, which the next drill puts right"
            ) from None

    async def _delete(self) -> str:
        await asyncio.sleep(_NEXT_SECOND)
        async with self._entered() as account:
            # The call that should have created it may have failed, or lost its answer.
            role = await self._read(account)
            if role is None or role.get("Description") != _TEMPORARY:
                return "nothing to undo"
            if POLICY_NAME in (await self._call(account, "ListRolePolicies"))["PolicyNames"]:
                await self._call(account, "DeleteRolePolicy", PolicyName=POLICY_NAME)
            await self._call(account, "DeleteRole")
        return f"deleted role/{self.name}"

    async def _refuse_if_in_use(self, account: Account, role: dict[str, Any]) -> None:
        trust = as_list(role["AssumeRolePolicyDocument"].get("Statement"))
        if any(statement.get("Effect") != "Deny" for statement in trust):
            reason = "it can be assumed"
        elif await self._has_other_policies(account):
            reason = "it has other policies"
        else:
            return
        raise DrillError(f"role/{self.name} is not kept for drills: {reason}. Give another --role")

    async def _has_other_policies(self, account: Account) -> bool:
        if (await self._call(account, "ListAttachedRolePolicies"))["AttachedPolicies"]:
            return True
        names = (await self._call(account, "ListRolePolicies"))["PolicyNames"]
        if names != [POLICY_NAME]:
            return bool(names)
        held = await self._call(account, "GetRolePolicy", PolicyName=POLICY_NAME)
        return drill_run(POLICY_NAME, json.dumps(held["PolicyDocument"])) is None

    async def _read(self, account: Account) -> dict[str, Any] | None:
        answer = await unless_missing(self._call(account, "GetRole"))
        return dict(answer["Role"]) if answer else None

    async def _put(self, account: Account, *, malformed: bool = False) -> None:
        document = drill_document(self._partition, self._run, malformed=malformed)
        await self._call(account, "PutRolePolicy", PolicyName=POLICY_NAME, PolicyDocument=document)

    async def _call(self, account: Account, operation: str, **parameters: str) -> Any:
        return await account.call(f"iam:{operation}", {"RoleName": self.name, **parameters})

    @asynccontextmanager
    async def _entered(self) -> AsyncIterator[Account]:
        """The role's account, entered for each step, since a slow drill can outlast a session."""
        assert self.account is not None
        try:
            async with entered(self.account, self._access) as account:
                yield account
        except ClientError as error:
            service = "sts" if error.operation_name == "AssumeRole" else "iam"
            raise DrillError(advice(error, f"{service}:{error.operation_name}")) from None
        except BotoCoreError as error:
            raise DrillError(advice(error, "")) from None
        except NoAccessError as error:
            raise DrillError(str(error)) from None
