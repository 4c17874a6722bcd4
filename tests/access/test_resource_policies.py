"""The ledger follows a queue's, topic's or key's policy through calls that carry no document."""

import json
import random

import pytest

from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.timelines import Timelines
from detector.queries.ledger import held_at
from detector.recovery.way_back import WayBack
from detector.store.ledger import StoredLedger
from detector.util.durations import DAY
from tests.access.stories import FAILS, found, pages
from tests.correlation.folding import call_of, only, timelines_of
from tests.incidents.test_pure_function import batches, listed
from tests.support import iam
from tests.support.command import detector_json, scan
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, START, lines, record
from tests.support.store import driven, folded_in_memory, timeline_entries

SHOP, BANK, AUDIT = "200000000002", "300000000003", "400000000004"


class Resource:
    """The records of one queue or topic. Labels admit an account each."""

    def policy(self, **accounts):
        statements = [
            {
                "Sid": label,
                "Effect": "Allow",
                "Principal": {"AWS": f"arn:aws:iam::{account}:root"},
                "Action": self.action,
                "Resource": self.arn,
            }
            for label, account in accounts.items()
        ]
        return json.dumps({"Version": "2012-10-17", "Statement": statements})

    def put(self, at, **accounts):
        return self.set(at, self.policy(**accounts))

    def clear(self, at):
        return self.set(at, self.cleared)

    def broken(self, at=0):
        return [self.clear(at), self.set(at + 1, "{}", **FAILS)]

    def add(self, at, label, account, **options):
        lists = dict(zip(self.lists, ([account], [self.action[4:]]), strict=True))
        return self.call(at, "AddPermission", {"label": label} | lists, **options)

    def remove(self, at, label):
        return self.call(at, "RemovePermission", {"label": label})

    def denied(self, at, account):
        call = iam.denied(at, self.action, "role/app", self.arn)
        outsider = f"arn:aws:iam::{account}:role/app"
        message = call["errorMessage"].replace(f"arn:aws:iam::{ACCOUNT}:role/app", outsider)
        return call | {"errorMessage": message, "userIdentity": {"accountId": account}}

    def call(self, at, name, request=None, **options):
        return record(at, f"{self.action[:3]}:{name}", self.named | (request or {}), **options)


class Queue(Resource):
    subject, action, cleared = "queue/orders", "sqs:SendMessage", ""
    arn = f"arn:aws:sqs:us-east-1:{ACCOUNT}:orders"
    named = {"queueUrl": f"https://sqs.us-east-1.amazonaws.com/{ACCOUNT}/orders"}
    lists, deletion = ("aWSAccountIds", "actions"), "DeleteQueue"

    def set(self, at, text, **options):
        return self.call(at, "SetQueueAttributes", {"attributes": {"Policy": text}}, **options)


def default_topic_policy(key="AWS:SourceOwner", owner=ACCOUNT, **changes):
    statement = {
        "Sid": "__default_statement_ID",
        "Effect": "Allow",
        "Principal": {"AWS": "*"},
        "Action": ["SNS:GetTopicAttributes", "SNS:Subscribe"],
        "Resource": f"arn:aws:sns:us-east-1:{ACCOUNT}:orders",
        "Condition": {"StringEquals": {key: owner}},
    }
    return json.dumps({"Version": "2008-10-17", "Statement": [statement | changes]})


class Topic(Resource):
    subject, action, cleared = "topic/orders", "sns:Publish", default_topic_policy()
    arn = f"arn:aws:sns:us-east-1:{ACCOUNT}:orders"
    named = {"topicArn": arn}
    lists, deletion = ("aWSAccountId", "actionName"), "DeleteTopic"

    def set(self, at, text, **options):
        request = {"attributeName": "Policy", "attributeValue": text}
        return self.call(at, "SetTopicAttributes", request, **options)


@pytest.fixture(params=[Queue(), Topic()], ids=["queue", "topic"])
def it(request):
    return request.param


def admitted(document):
    return document and {each for each in (SHOP, BANK, AUDIT) if each in document}


def way_back(*records):
    """The one call that undoes the one incident."""
    incident = only(*records)
    [call] = WayBack(incident, timelines_of(map(call_of, records))).plan.calls
    assert incident.is_open
    return call


def offered(*records):
    """The accounts that the way back admits."""
    return admitted(way_back(*records).document)


def test_the_way_back_follows_the_edits_before_the_loss(it):
    story = [it.put(LONG_AGO, shop=SHOP, bank=BANK), it.remove(-900, "bank"), *it.broken()]
    story += [it.add(-800, "audit", AUDIT), it.add(-700, "bank", BANK, **FAILS)]
    [incident] = scan("-", stdin=lines(story))["incidents"]
    [step] = incident["recovery"]
    assert admitted(step["command"]) == {SHOP, AUDIT}
    assert step["document"]["Statement"][1] == {
        "Sid": "audit",
        "Effect": "Allow",
        "Principal": {"AWS": [f"arn:aws:iam::{AUDIT}:root"]},
        "Action": [it.action[:3].upper() + it.action[3:]],
        "Resource": it.arn,
    }


def test_a_whole_document_ends_the_edits_before_it(it):
    story = [it.put(LONG_AGO, bank=BANK), it.remove(-900, "bank"), it.add(-800, "audit", AUDIT)]
    assert offered(*story, it.put(-700, bank=BANK), *it.broken()) == {BANK}
    assert offered(*story, it.clear(-7000), it.add(-600, "shop", SHOP), *it.broken()) == {
        SHOP,
        AUDIT,
    }


def test_edits_within_the_second_of_another_change(it):
    both = it.put(LONG_AGO, shop=SHOP, bank=BANK)
    assert offered(both, it.remove(LONG_AGO, "bank"), *it.broken()) == {SHOP}
    assert offered(both, it.remove(0, "bank"), *it.broken()) == {SHOP}
    relabelled = [it.remove(-900, "bank"), it.add(-900, "bank", AUDIT)]
    assert offered(both, *relabelled, *it.broken()) == {SHOP, AUDIT}


def test_a_document_that_was_never_seen_stays_unknown(it):
    edits = [it.add(-900, "shop", SHOP), it.remove(-800, "bank")]
    assert offered(*edits, *it.broken()) is None
    earlier = [it.put(LONG_AGO, bank=BANK), it.call(-9000, it.deletion)]
    assert offered(*earlier, *edits, *it.broken()) is None
    assert pages(*edits, it.denied(-700, BANK)) == []


@pytest.mark.parametrize("name", ["AddPermission", "RemovePermission"])
def test_an_edit_that_does_not_say_what_it_did_leaves_the_document_unknown(it, name):
    assert offered(it.put(LONG_AGO, bank=BANK), it.call(-900, name), *it.broken()) is None


def test_a_removed_label_is_a_loss_like_any_other(it):
    story = [it.put(LONG_AGO, shop=SHOP, bank=BANK), it.remove(0, "bank")]
    assert found(*story, it.denied(60, AUDIT), it.add(1, "audit", AUDIT, **FAILS), now=100) == []
    assert offered(*story, it.denied(60, BANK)) == {SHOP, BANK}
    assert found(*story, it.add(1, "bank", BANK, **FAILS), it.add(600, "bank", BANK)) == [
        f"critical iam-access-lost {it.subject} restored"
    ]


def test_the_way_back_follows_the_edits_after_the_loss(it):
    story = [it.put(LONG_AGO, shop=SHOP, bank=BANK), it.remove(0, "shop"), it.denied(60, SHOP)]
    later = [it.remove(600, "bank"), it.add(700, "audit", AUDIT)]
    assert offered(*story, *later) == {SHOP, AUDIT}
    assert admitted(way_back(*story, *later).left) == {AUDIT}
    assert offered(*story, *later, it.denied(800, BANK)) == {SHOP, BANK, AUDIT}
    assert offered(*story, it.add(700, "shop", AUDIT)) == {SHOP, BANK}


def test_a_label_ends_the_loss_of_a_policy_only_if_it_gives_all_back(it):
    story = [it.put(LONG_AGO, shop=SHOP), *it.broken()]
    assert offered(*story, it.add(600, "audit", AUDIT)) == {SHOP, AUDIT}
    assert only(*story, it.add(600, "again", SHOP)).resolution == "restored"
    assert offered(*it.broken(), it.add(600, "audit", AUDIT)) is None


def test_history_and_can_follow_the_edits(it, tmp_path):
    story = [it.put(LONG_AGO, bank=BANK), it.remove(0, "bank"), it.add(60, "shop", SHOP)]
    (trail := tmp_path / "trail.jsonl").write_text(lines(story))

    def can(account):
        principal = ("--principal", f"arn:aws:iam::{account}:role/app")
        return detector_json("can", it.subject, it.action, it.arn, *principal, "--from", trail)

    assert can(SHOP)["decision"] == "allowed"
    assert can(BANK)["decision"] == "denied"
    assert can(BANK)["lost_by"]["event_id"] == story[1]["eventID"]
    changes = detector_json("history", it.subject, "--from", trail)["changes"]
    assert [(e["action"][4:], len(e["gained"]), len(e["lost"])) for e in changes[1:]] == [
        ("RemovePermission", 0, 1),
        ("AddPermission", 1, 0),
    ]


@pytest.mark.parametrize(
    ("document", "is_default"),
    [
        (default_topic_policy(), True),
        (default_topic_policy("AWS:SourceAccount"), True),
        (default_topic_policy("aws:SourceAccount", BANK), False),
        (default_topic_policy("aws:SourceAccount", [ACCOUNT, BANK]), False),
        (default_topic_policy("aws:SourceAccount", Principal={"Service": "s3.aws"}), False),
        (default_topic_policy("aws:SourceAccount", Sid="mine"), False),
    ],
)
def test_only_the_default_policy_of_a_topic_is_a_removal(document, is_default):
    it = Topic()
    story = [it.put(LONG_AGO, shop=SHOP), it.set(0, document), it.set(1, "{}", **FAILS)]
    assert ("critical sns-topic-policy-lost topic/orders open" in found(*story)) is is_default


KEY = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
KEY_ARN = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/{KEY}"


def key_policy(at, *roles):
    principal = {"AWS": [f"arn:aws:iam::{ACCOUNT}:role/{each}" for each in roles]}
    statement = {"Effect": "Allow", "Principal": principal, "Action": "kms:*", "Resource": "*"}
    request = {"keyId": KEY, "policy": json.dumps({"Statement": [statement]})}
    return record(at, "kms:PutKeyPolicy", request)


def schedule(at):
    return record(at, "kms:ScheduleKeyDeletion", {"keyId": KEY})


def cancel(at):
    return record(at, "kms:CancelKeyDeletion", {"keyId": KEY_ARN})


@pytest.mark.parametrize(
    ("story", "decision"),
    [
        ([key_policy(0, "api"), schedule(10)], "denied"),
        ([key_policy(0, "api"), schedule(10), cancel(20)], "allowed"),
        ([key_policy(0, "api"), schedule(10), cancel(10)], "allowed"),
        ([key_policy(0, "api"), schedule(10), cancel(20), schedule(30)], "denied"),
        ([key_policy(0, "api"), schedule(10), key_policy(15, "web"), cancel(20)], "denied"),
        ([schedule(10), cancel(20)], "unknown"),
    ],
)
def test_a_key_whose_deletion_is_cancelled_has_its_policy_again(story, decision, tmp_path):
    (trail := tmp_path / "trail.jsonl").write_text(lines(story))
    principal = ("--principal", f"arn:aws:iam::{ACCOUNT}:role/api")
    answer = detector_json("can", KEY_ARN, "kms:Decrypt", *principal, "--from", trail)
    assert answer["decision"] == decision


@pytest.mark.parametrize("narrowed_at", [-900, 0])
def test_a_cancelled_deletion_is_no_teardown_and_no_loss(narrowed_at):
    story = [key_policy(LONG_AGO, "api", "web"), schedule(-600), cancel(-300)]
    story.append(iam.denied(60, "kms:Decrypt", resource=KEY_ARN))
    assert found(*story) == []
    incident = only(*story, key_policy(narrowed_at, "web"))
    assert (incident.is_open, incident.started_at) == (True, START + narrowed_at)


def documents_in(ledger, subject, time):
    grants = held_at(ledger, SubjectKey.of(ACCOUNT, subject, "us-east-1"), START + time).grants
    return [(each.row.event.id, each.document) for each in grants.values()]


def stored_documents(store, subject, time):
    with store.store.transaction(writes=False) as connection:
        return documents_in(StoredLedger(connection), subject, time)


def test_retention_keeps_the_policy_of_a_key_only_if_its_deletion_was_cancelled(store_url):
    with driven(store_url) as store:
        store.file([put := key_policy(0, "api"), schedule(DAY), cancel(29 * DAY)])
        for day in (32, 45, 70, 100):
            store.clock = day * DAY
            store.sweep()
            [(put_by, _)] = stored_documents(store, f"key/{KEY}", store.clock)
            assert put_by == put["eventID"]
        store.file([schedule(100 * DAY)])
        store.clock = 170 * DAY
        store.sweep()
        assert store.rows("ledger") == 0


def any_story(chance, it, length):
    records, at = [], 0
    while len(records) < length:
        at += chance.choice([0, 0, 1, 30, 300, 7200])
        label, account = chance.choice("abc"), chance.choice([SHOP, BANK, AUDIT])
        options = [
            [it.put(at, **{label: account, "d": SHOP})],
            [it.clear(at)],
            it.broken(at),
            [it.call(at, it.deletion)],
            [it.add(at, label, account)],
            [it.add(at, label, account, **FAILS)],
            [it.remove(at, label)],
            [it.denied(at, account)],
        ]
        records += chance.choices(options, weights=[2, 1, 1, 0.5, 6, 1, 5, 4])[0]
    return records, at + 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_order_batches_and_retention_change_no_document(store_url, it, seed):
    chance = random.Random(seed)
    records, end = any_story(chance, it, 80)
    in_memory = Timelines()
    in_memory.add(timeline_entries(records))
    with driven(store_url) as store:
        for batch in batches(chance, records):
            store.file(batch)
        store.catch_up(end)
        expected = listed(folded_in_memory(records, end))
        assert expected, "the story should not be a dull one"
        assert listed(store.incidents()) == expected
        for time in range(0, end, 1500):
            assert stored_documents(store, it.subject, time) == documents_in(
                in_memory, it.subject, time
            )
        store.resolve_all()
        rows, store.clock = store.rows("ledger"), 100 * DAY
        store.sweep()
        assert store.rows("ledger") < rows / 4
        assert stored_documents(store, it.subject, store.clock) == documents_in(
            in_memory, it.subject, store.clock
        )
