"""Pages, search, the time axis and the indexes behind them, on both databases."""

import re

import pytest
import sqlalchemy as sa

from detector.queries import paging
from detector.queries.questions import (
    ActivityQuestion,
    CanQuestion,
    ChangesQuestion,
    Question,
    SearchQuestion,
    UsageQuestion,
    WhoCanQuestion,
    whole_answer,
)
from detector.report.access import changes_lines
from detector.store import ledger_queries
from detector.store.database import Store
from detector.util.durations import DAY
from detector.util.errors import UserError
from tests.queries.shop import (
    ADMIN,
    BUCKET,
    OTHER,
    READ_ONLY,
    READS_INVOICES,
    ROLE,
    STORY,
    allow,
    bucket_policy,
    deny,
    document,
    role,
    to,
)
from tests.support import iam, workload
from tests.support.records import ACCOUNT, policy, record
from tests.support.store import timeline_entries


def test_pages_of_one_item_add_up_to_the_whole_answer(stored, monkeypatch):
    same_second = [iam.attach(9, "legacy", f"role/r{number}") for number in range(4)]
    stored.file(
        [*STORY, *same_second, workload.works(0, "secretsmanager:GetSecretValue", "r1", None)]
    )
    questions = [
        Question(subject="role/api"),
        Question(subject="policy/legacy"),
        CanQuestion(subject="role/auditor", action="s3:GetObject"),
        ChangesQuestion(since="30d"),
        ChangesQuestion(since="30d", caller="Dana"),
        UsageQuestion(subject="policy/legacy"),
        WhoCanQuestion(action="s3:GetObject", resource=BUCKET),
    ]
    monkeypatch.setattr(paging, "CPU_SECONDS", 60)
    whole = list(map(stored.page, questions))
    assert [answer["next_cursor"] for answer in whole] == [None] * len(questions)
    monkeypatch.setattr(paging, "CPU_SECONDS", -1)
    monkeypatch.setattr(ledger_queries, "_BATCH", 2)
    monkeypatch.setattr(ledger_queries, "_SCANNED_AT_ONCE", 3)
    assert all(stored.page(question)["next_cursor"] for question in questions)
    assert [whole_answer(stored.page, question) for question in questions] == whole
    assert stored.page(UsageQuestion(subject="policy/legacy"))["unused"] == []
    newest = whole_answer(stored.page, ChangesQuestion(limit=5))
    assert (len(newest["changes"]), newest["older_at"]) == (5, "2025-03-04T08:59:00Z")
    for question in (Question, UsageQuestion):
        with pytest.raises(UserError, match="cursor"):
            stored.page(question(subject="policy/legacy", cursor="1"))


def test_changes_are_filtered_and_carry_their_documents(stored):
    elsewhere = [*role("far", account=OTHER), workload.attach_scp(5, OTHER)]
    stored.file(
        [
            *STORY,
            *elsewhere,
            iam.tag(5, {"team": "shop"}),
            iam.new_version(9, policy("x:Y"), "legacy"),
        ]
    )

    def changes(**given):
        return stored.page(ChangesQuestion(**given))["changes"]

    assert [one["action"] for one in changes(account=OTHER)] == [
        *("organizations:AttachPolicy", "iam:CreateRole"),
    ]
    recent = changes(account=ACCOUNT, since="2h")
    assert [one["subject"] for one in recent] == ["policy/legacy", "role/api", "region-lock"]
    assert recent[2]["grants"][0]["after"]["Statement"][0]["Action"] == ["ec2:*"]
    [edit] = changes(caller=f"arn:aws:sts::{ACCOUNT}:assumed-role/{ADMIN}/dana")
    [grant] = edit["grants"]
    assert [len(grant[side]["Statement"]) for side in ("before", "after")] == [2, 1]
    assert edit["took"] == [
        {"actions": ["ssm:GetParameter"], "resources": ["*"], "principals": [], "conditions": []}
    ]
    assert changes(caller="%") == changes(caller=f"arn:aws:iam::{ACCOUNT}:role/deploy") == []


def test_a_change_says_whom_it_admits_and_what_it_denies(asking):
    root, oidc = f"arn:aws:iam::{OTHER}:root", {"url": "https://ci.example.com"}
    ask = asking(
        bucket_policy(0, READS_INVOICES | {"Principal": "*"}, allow("s3:ListBucket") | to(root)),
        iam.put(1, "lock", document(deny("s3:*"))),
        iam.delete(2, "lock"),
        record(3, "iam:CreateOpenIDConnectProvider", oidc),
        record(4, "iam:AddRoleToInstanceProfile", {"instanceProfileName": "a", "roleName": "api"}),
        record(5, "eks:CreateAccessEntry", {"name": "prod", "principalArn": f"{ROLE}/api"}),
    )
    text = "\n".join(changes_lines(ask(ChangesQuestion())))
    assert f"gained: s3:GetObject on {BUCKET}/* for anyone\n" in text
    assert f"gained: s3:ListBucket for account {OTHER}\n" in text
    assert re.search(r"no longer denied: s3:\*\n.*PutRolePolicy.*\n +now denied: s3:\*\n", text)
    creations = text.partition("iam:DeleteRolePolicy")[0]
    assert (creations.count(" by arn:"), "never seen" in creations) == (3, False)
    with pytest.raises(UserError, match="12 digits or a name"):
        ask(ChangesQuestion(account="prod"))


def test_a_policy_that_was_never_seen_has_holders_and_a_history(stored):
    gone = [iam.attach(5, READ_ONLY, "role/gone"), iam.destroy(6, "role/gone")]
    stored.file(
        [*STORY, iam.detach(0, READ_ONLY, "role/Old"), iam.attach(1, READ_ONLY, "user/Ops"), *gone]
    )
    history = stored.page(Question(subject=READ_ONLY))
    assert history["held_by"] == ["role/auditor", "user/Ops"]
    assert [(one["action"], one["subject"]) for one in history["changes"]] == [
        ("iam:AttachRolePolicy", "role/auditor"),
        ("iam:DetachRolePolicy", "role/Old"),
        ("iam:AttachUserPolicy", "user/Ops"),
        ("iam:AttachRolePolicy", "role/gone"),
    ]


def test_search_finds_by_a_part_an_arn_or_a_pasted_error(stored):
    stored.file(STORY)
    stored.catch_up(900)
    [incident] = stored.incidents()

    def found(text, key="subjects"):
        return [one["subject"] for one in stored.page(SearchQuestion(q=text))[key]]

    assert found(" `API` ") == ["role/api", "serviceaccount/shop/api"]
    assert found("readonly") == ["aws-policy/ReadOnlyAccess"]
    assert found("system:serviceaccount:shop:worker") == ["serviceaccount/shop/worker"]
    assert found(f"{BUCKET}/2025/a.pdf") == ["bucket/invoices"]
    assert (found("audtor"), found("audtor", "near")) == ([], ["role/auditor"])
    assert found(incident[:8], "incidents") == found("api", "incidents") == ["role/api"]
    for hidden in ("changes", "p-lock", "naming/", "pod-identity", "a-1", "%", "a_i", "\0", ""):
        assert found(hidden) == []
    caller = f"arn:aws:sts::{ACCOUNT}:assumed-role/worker/pod"
    error = (
        f"An error occurred (AccessDenied) when calling the GetObject operation: User: {caller} is "
        f'not authorized to perform: s3:GetObject on resource: "{BUCKET}/a" because no '
        "identity-based policy allows the s3:GetObject action"
    )
    assert found(error) == ["role/worker", "bucket/invoices"]
    denial = stored.page(SearchQuestion(q=error))["denial"]
    assert denial == {"principal": caller, "action": "s3:GetObject", "resource": f"{BUCKET}/a"}
    with pytest.raises(UserError, match="did you mean role/worker"):
        stored.page(Question(subject="role/wroker"))


def test_calls_denials_and_changes_share_one_axis(stored):
    stored.file([*STORY, workload.attach_scp(5, OTHER)])
    stored.catch_up(900)
    [incident] = stored.incidents().values()
    around = stored.page(ActivityQuestion(incident=incident.id))
    assert (around["from"], around["step"]) == ("2025-03-04T08:00:00Z", 60)
    [row] = around["actions"]
    assert [[at for at, n in enumerate(row[key]) if n] for key in ("succeeded", "denied")] == [
        *([55], [60]),
    ]
    assert [(one["subject"], one["lost"]) for one in around["changes"]] == [
        *(("region-lock", 0), ("role/api", 1)),
    ]
    for since, unit, successes in (("7d", "minutes", 4), ("3000d", "days", 1)):
        long = stored.page(ActivityQuestion(subject="serviceaccount/shop/api", since=since))
        assert (long["unit"], sum(long["succeeded"])) == (unit, successes)
        assert len(long["succeeded"]) <= 180


def test_the_migration_indexes_an_existing_ledger_as_new_events_would(stored, store_url):
    stored.append(timeline_entries([*STORY, iam.detach(5, READ_ONLY)]))

    def indexes():
        queries = (
            "SELECT holder, slot, time, event, link, changed_by FROM ledger",
            "SELECT key, holder, account, subject, region, name, through FROM subjects",
            "SELECT * FROM allows",
        )
        return stored.store.query(lambda c: [set(c.execute(sa.text(query))) for query in queries])

    expected, of_silences = indexes(), "starts_at extended_by ended_by"
    of_incidents = "key denied denied_actions missing is_harmless resolution resolved_by version"
    with stored.store.transaction() as connection:
        for statement in (
            *("DROP TABLE subjects", "DROP TABLE allows", "DROP INDEX ix_ledger_changes"),
            "ALTER TABLE ledger DROP COLUMN changed_by",
            "CREATE INDEX ix_ledger_subject ON ledger (subject)",
            "UPDATE ledger SET link = NULL WHERE until = time",
            *("DROP INDEX ix_incidents_relapses", "DROP INDEX ix_ledger_organization"),
            *(f"ALTER TABLE incidents DROP COLUMN {name}" for name in of_incidents.split()),
            *(f"ALTER TABLE silences DROP COLUMN {name}" for name in of_silences.split()),
            "UPDATE alembic_version SET version_num = '0010'",
        ):
            connection.exec_driver_sql(statement)
    with Store(store_url) as upgraded:
        upgraded.migrate()
    assert all(expected)
    assert indexes() == expected


def test_the_indexes_forget_what_the_ledger_does(stored):
    kept = [*role("kept"), iam.attach(0, READ_ONLY, "role/kept")]
    stored.file([*kept, iam.put(0), iam.delete(1), iam.destroy(2), *workload.other_work(0)])
    assert (stored.rows("subjects"), stored.rows("allows")) == (5, 1)
    stored.catch_up(90 * DAY)
    stored.sweep()
    assert (stored.rows("subjects"), stored.rows("allows")) == (2, 0)
