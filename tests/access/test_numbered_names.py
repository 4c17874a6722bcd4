"""In a rollout, every `tenant-N` is similar to every other, and each has its own fate."""

import pytest

from detector.incidents import recompute
from tests.access.stories import FAILS, found, role
from tests.incidents.test_pure_function import listed
from tests.support import iam
from tests.support.records import seconds_of
from tests.support.store import driven, folded_in_memory

REFUSED = (1, 9)
OPEN = [f"critical iam-inline-policy-lost role/tenant-{number} open" for number in REFUSED]


def replaced(suffix):
    records = []
    for number in range(12):
        old = f"role/tenant-{number}"
        new, at = old + suffix, 3 + number
        records += [*role(holder=old), iam.delete(0, holder=old), iam.destroy(1, old)]
        if number in REFUSED:
            records.append(iam.create(at, new, **FAILS))
        else:
            records += [iam.create(at, new), iam.put(at + 1, holder=new)]
    return records


@pytest.mark.parametrize("suffix", ["", "-v2"])
def test_no_other_tenant_is_the_successor_of_one_that_is_refused(suffix):
    newcomer = [iam.create(900, "role/tenant-99"), iam.put(901, holder="role/tenant-99")]
    assert found(*replaced(suffix), *newcomer) == OPEN


@pytest.mark.parametrize("suffix", ["", "-v2"])
def test_a_tenants_own_creation_is_watched_for_behind_those_of_the_others(tmp_path, suffix):
    records = sorted(replaced(suffix), key=seconds_of)
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file([record for record in records if "errorCode" not in record])
        store.file([record for record in records if "errorCode" in record])
        store.catch_up(900)
        assert listed(store.incidents()) == listed(folded_in_memory(records, 900))


def test_a_refused_policy_concerns_only_the_tenant_that_it_is_named_after():
    records = []
    for number in range(12):
        holder, name = f"role/tenant-{number}", f"tenant-{number}-app"
        records += [*role(holder=holder), iam.delete(0, holder=holder)]
        if number in REFUSED:
            records.append(iam.create_policy(3 + number, name, **FAILS))
        else:
            records += [iam.create_policy(3 + number, name), iam.attach(4 + number, name, holder)]
    assert found(*records) == OPEN


def test_the_next_number_is_a_successor_if_no_role_had_it():
    story = [*role(holder="role/api-1"), iam.delete(0, holder="role/api-1")]
    story += [iam.destroy(1, "role/api-1"), iam.create(2, "role/api-2", **FAILS)]
    mended = [iam.create(900, "role/api-3"), iam.put(901, holder="role/api-3")]
    assert found(*story, *mended) == ["critical iam-inline-policy-lost role/api-1 restored"]


def test_a_new_tenant_has_no_other_tenants_incident_folded_again(tmp_path, monkeypatch):
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file(replaced("-v2"))
        monkeypatch.setattr(recompute, "Witness", None)
        store.file([iam.create(900, "role/tenant-99")])
