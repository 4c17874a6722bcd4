"""No way back leaves anyone with more than they had, on random accounts and with calls failing.

WORLDS=400 in the environment tries more accounts than the suite does.
"""

import json
import os
import random
from urllib.parse import parse_qs

import pytest

from tests.restore.emulated import in_shell, save_scan
from tests.restore.worlds import World
from tests.support.command import detector_json
from tests.support.proxy import s3_refusal

BATCHES = range(int(os.environ.get("WORLDS", 24)) // 8)
UNSAFE = "more than just before the loss"


class Watch:
    """Stands before moto. It refuses some writes, and asks the oracle after each of the others."""

    def __init__(self, proxy, world, failing):
        self.allowed, self.excess, self.writes = world.had | world.abilities(), set(), 0
        self.allows_risky = False
        self._world, self._failing, self._random = world, failing, random.Random(world.seed)
        self.env = world.cloud.env | {"AWS_ENDPOINT_URL": proxy.url}
        proxy.faults["POST"] = self._answer

    def _answer(self, call):
        [action] = parse_qs(call.body.decode())["Action"]
        if action.startswith(("Get", "List")):
            return None
        if self._random.random() < self._failing:
            return s3_refusal("AccessDenied", 403)
        answer = call.forward()
        self.writes += 1
        if self.allows_risky and action == "UpdateAssumeRolePolicy":
            self.allowed |= self._world.abilities()  # It may admit to a role that has gained since.
        self.excess |= self._world.abilities() - self.allowed
        return answer


def broken(moto, seed, *, unseen_changes):
    world = World(moto, seed)
    for _ in range(1 + (seed % 4 == 0)):
        world.break_something()
        world.change_again(with_events=True)
    if unseen_changes:
        world.change_again(with_events=False)
    return world


def scanned(world, folder):
    return save_scan([*world.trail, world.heartbeat()], folder)


@pytest.mark.parametrize("batch", BATCHES)
def test_restore_gives_nobody_more(batch, moto, proxy, tmp_path):
    writes = 0
    for seed in range(batch * 8, batch * 8 + 8):
        world = broken(moto, seed, unseen_changes=seed % 3)
        watch = Watch(proxy(moto), world, failing=0.2)
        restore = ["restore", "--from", scanned(world, tmp_path), "--yes"]
        # The second run starts from what the failures left.
        for options in (["--allow-risky"] * (seed % 2), ["--allow-risky"]):
            watch.allows_risky = bool(options)
            detector_json(*restore, *options, env=watch.env, expect=None)
        assert watch.excess == set(), f"seed {seed}"
        writes += watch.writes
    assert writes


@pytest.mark.parametrize("batch", BATCHES)
def test_the_printed_commands_give_nobody_more_in_any_order(batch, moto, proxy, tmp_path):
    writes = 0
    for seed in range(10_000 + batch * 8, 10_000 + batch * 8 + 8):
        world = broken(moto, seed, unseen_changes=False)
        incidents = json.loads(scanned(world, tmp_path).read_text())["incidents"]
        commands = [e["command"] for each in incidents for e in each["steps"] if e["command"]]
        if not commands:
            continue
        watch = Watch(proxy(moto), world, failing=0.2)
        pasted = [*random.Random(seed).sample(commands, len(commands)), *commands]
        in_shell(world.cloud, "\n".join(pasted), **watch.env)
        assert watch.excess == set(), f"seed {seed}"
        writes += watch.writes
    assert writes


@pytest.mark.parametrize("batch", BATCHES)
def test_where_nothing_else_has_changed_the_test_refuses_no_step(batch, moto, tmp_path):
    done = 0
    for seed in range(20_000 + batch * 8, 20_000 + batch * 8 + 8):
        world = World(moto, seed)
        world.break_something()
        restore = ["restore", "--from", scanned(world, tmp_path), "--yes", "--allow-risky"]
        steps = detector_json(*restore, env=world.cloud.env, expect=None)["steps"]
        unmade = [e for e in steps if e["status"] == "failed" or UNSAFE in e["reason"]]
        assert unmade == [], f"seed {seed}"
        done += sum(each["status"] == "done" for each in steps)
    assert done
