"""Random accounts: holders with grants, a run that breaks them, and later changes."""

import json
import random
from contextlib import suppress

from botocore.exceptions import ClientError

from tests.restore.emulated import new_account
from tests.restore.oracle import ACTIONS, OUTSIDERS, abilities
from tests.support import iam
from tests.support.records import ACCOUNT, BAD, MALFORMED

HOLDERS = ("role/api", "role/jobs", "user/ada", "user/bob", "group/dev")
POLICIES = ("alpha", "beta", "gamma", "limits")
_ACTIONS = [*ACTIONS, "s3:*", "s3:*", "s3:Get*", "*"]
_RESOURCES = ["*", "*", "*", "arn:aws:s3:::a/*", "arn:aws:s3:::a/public/*", "arn:aws:s3:::b/*"]
_MISSING = ("NoSuchEntityException", "Policy arn:aws:iam::1:policy/x does not exist.")


class World:
    """One account on moto, and its trail."""

    def __init__(self, url, seed):
        self.seed, self._random = seed, random.Random(seed)
        self.cloud = new_account(url)
        self.trail, self._at = [], 0
        self.had = set()
        """All that anyone could do just before a run broke it."""
        self._set_up()

    def abilities(self):
        return abilities(self.cloud.iam)

    def break_something(self):
        """One run takes several grants from a holder, and fails or gets someone denied."""
        self._at += 2 * 86400  # So that no denial is blamed on an earlier change.
        before = self.abilities()
        self.had |= before
        holder = self._random.choice(HOLDERS)
        rare = [self._drop_policy, self._drop_role, self._distrust]
        self._random.choice([self._strip] * 4 + [self._narrow] * 2 + rare)(holder)
        for name, (action, resource, _) in sorted(before - self.abilities())[::7]:
            for holder in (each for each in HOLDERS[:4] if each.endswith(f"/{name}")):
                self._play(iam.denied(self._at + 30, action, holder, resource))

    def change_again(self, *, with_events):
        """Someone else widens, narrows, adds or removes a few things, or creates a role anew."""
        for _ in range(self._random.randint(1, 4)):
            self._at += 600
            holder, role = self._random.choice(HOLDERS), self._random.choice(HOLDERS[:2])
            single = [self._new_grant(holder), self._new_version(), *self._removals(holder)[:2]]
            single.append(iam.set_trust(self._tick(), self._trust(), role))
            anew = [*self._removals(role), iam.destroy(self._tick(), role)]
            anew.append(iam.create(self._tick(), role, self._trust()))
            records = self._random.choice([anew, *([record] for record in single)])
            if records is anew and with_events:  # That is a loss too, with a way back of its own.
                self.had |= self.abilities()
            for record in records:
                record["userIdentity"] = iam.create(0, by="someone-else")["userIdentity"]
                self._play(record, is_recorded=with_events)

    def heartbeat(self):
        """A later event. Some signs take minutes to show, and a scan goes by its last event."""
        return iam.tag(self._at + 600, {"a": "b"}, "role/other")

    def _set_up(self):
        for name in POLICIES:
            self._play(iam.create_policy(self._tick(), name, self._document()))
        for holder in HOLDERS:
            self._play(iam.create(self._tick(), holder, self._trust()))
        for holder in HOLDERS * 4:
            self._play(self._new_grant(holder))

    def _tick(self):
        self._at += 1
        return self._at

    def _play(self, record, *, is_recorded=True):
        """Makes the call if it succeeded, and passes over one that IAM refuses."""
        record = json.loads(json.dumps(record).replace(ACCOUNT, self.cloud.account))
        with suppress(ClientError):
            if boundary := (record["requestParameters"] or {}).get("permissionsBoundary"):
                self.cloud.iam.get_policy(PolicyArn=boundary)  # moto takes one that does not exist.
            if "errorCode" not in record:
                version = self.cloud.call(record).get("PolicyVersion", {}).get("VersionId")
                if version:
                    record["responseElements"] = {"policyVersion": {"versionId": version}}
            self.trail += [record] * is_recorded

    def _statement(self):
        choose = self._random.choice
        statement = {
            "Effect": choose(["Allow", "Allow", "Deny"]),
            choose(["Action"] * 9 + ["NotAction"]): sorted({choose(_ACTIONS), choose(ACTIONS)}),
            choose(["Resource"] * 9 + ["NotResource"]): [choose(_RESOURCES)],
        }
        if statement["Effect"] == "Deny" and "Action" in statement:
            statement["Action"] = [choose([*ACTIONS, "s3:Get*"])]
        condition = {"Bool": {"aws:SecureTransport": choose(["true", "false"])}}
        return statement | ({"Condition": condition} if self._random.random() < 0.15 else {})

    def _document(self):
        statements = [self._statement() for _ in range(self._random.randint(1, 3))]
        return json.dumps({"Version": "2012-10-17", "Statement": statements})

    def _trust(self):
        return iam.trusting(*self._random.sample(OUTSIDERS, self._random.choice([1, 1, 2])))

    def _new_grant(self, holder):
        at, choose = self._tick(), self._random.choice
        kind, name = holder.split("/")
        return choose(
            [
                *(iam.put(at, choose("wxyz"), self._document(), holder) for _ in range(2)),
                iam.attach(at, choose(POLICIES), holder),
                *([iam.bound(at, choose(POLICIES), holder)] if kind == "role" else []),
                *([iam.join(at, "dev", name)] * 2 if kind == "user" else []),
            ]
        )

    def _new_version(self):
        return iam.new_version(self._tick(), self._document(), self._random.choice(POLICIES))

    def _removals(self, holder):
        """A call for each of the holder's grants, in random order and up to a second apart."""
        kind, name = holder.split("/")
        client, named = self.cloud.iam, {f"{kind.title()}Name": name}
        try:
            inline = getattr(client, f"list_{kind}_policies")(**named)["PolicyNames"]
        except ClientError:
            return []
        attached = getattr(client, f"list_attached_{kind}_policies")(**named)["AttachedPolicies"]
        groups = client.list_groups_for_user(**named)["Groups"] if kind == "user" else []
        is_bounded = kind == "role" and "PermissionsBoundary" in client.get_role(**named)["Role"]
        removals = [
            *(lambda at, e=e: iam.delete(at, e, holder) for e in inline),
            *(lambda at, e=e: iam.detach(at, e["PolicyName"], holder) for e in attached),
            *(lambda at, e=e: iam.leave(at, e["GroupName"], name) for e in groups),
            *[lambda at: iam.on(at, "Delete{}PermissionsBoundary", holder)] * is_bounded,
        ]
        self._random.shuffle(removals)
        return [
            each(self._tick() if self._random.random() < 0.5 else self._at) for each in removals
        ]

    def _strip(self, holder):
        self._tick()
        removals = [each for each in self._removals(holder) if self._random.random() < 0.8]
        for each in removals:
            self._play(each)
        request = removals and self._random.choice(removals)["requestParameters"]
        if "policyName" in request:
            self._play(iam.put(self._tick(), request["policyName"], BAD, holder, error=MALFORMED))
        elif request:
            self._play(iam.attach(self._tick(), "no-such-policy", holder, error=_MISSING))

    def _narrow(self, holder):
        self._tick()
        for each in self._removals(holder)[:1]:
            self._play(each)
        self._play(self._random.choice([self._new_version(), self._new_grant(holder)]))

    def _distrust(self, _):
        role = self._random.choice(HOLDERS[:2])
        self._play(iam.set_trust(self._tick(), iam.TRUST, role))
        self._play(iam.set_trust(self._tick(), iam.trusting(*OUTSIDERS), role, error=MALFORMED))

    def _drop_policy(self, _):
        name = self._random.choice(POLICIES)
        for holder in HOLDERS:
            for each in self._removals(holder):
                request = each["requestParameters"]
                if request.get("policyArn", "").endswith(name) or self._random.random() < 0.1:
                    self._play(each)
        roles = (
            self.cloud.iam.get_role(RoleName=e["RoleName"])
            for e in self.cloud.iam.list_roles()["Roles"]
        )
        if f"policy/{name}" not in str(list(roles)):  # moto deletes one that is a boundary.
            self._play(iam.delete_policy(self._tick(), name))
        self._play(iam.create_policy(self._tick(), name, BAD, error=MALFORMED))

    def _drop_role(self, _):
        self._tick()
        for each in self._removals("role/api"):
            self._play(each)
        self._play(iam.destroy(self._tick()))
        self._play(iam.create(self._tick(), error=iam.LIMIT))
