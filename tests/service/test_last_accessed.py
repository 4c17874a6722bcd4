"""The service and `doctor` against a stand-in for IAM. A skewed clock skips their pauses."""

import json
import threading
import time

from detector.service.last_accessed import LOOK_EVERY
from detector.util.durations import DAY, MINUTE
from tests.support import iam
from tests.support.iam_stand_in import DENIED, THROTTLED, error
from tests.support.records import ACCOUNT, loss, record, seconds_until_now

SNAPSHOT = "GetAccountAuthorizationDetails"
GENERATE, GET = "GenerateServiceLastAccessedDetails", "GetServiceLastAccessedDetails"
COMPLAINT = "cannot read last-accessed reports; retrying hourly"


def reads(running, outcome="ok"):
    return running.metric("detector_last_accessed_reads_total", outcome=outcome)


def looks(running, outcome="ok"):
    return running.metric("detector_iam_looks_total", outcome=outcome)


def hurry(running, clock, probe, step=1):
    """Waits for `probe`, and skips ahead each time that it is false."""
    return running.until(lambda: probe() or clock.skip(step))


def skip_pause(running, clock, seconds):
    """Skips ahead, after a commit that gives the reader time to begin its pause."""
    running.feed([record(0, "ec2:DescribeTags")])
    clock.skip(seconds)


def first(count, answer):
    """A fault that gives this answer so many times."""
    answers = iter([answer] * count)
    return lambda _: next(answers, None)


def test_a_role_that_used_s3_this_week_and_loses_it_is_a_warning(service, iam_stand_in, clock):
    now = int(time.time())
    iam_stand_in.roles = {
        "team/reports": {"kms": None, "s3": now - 2 * DAY},
        "idle": {"s3": now - 8 * DAY},
        "never": {"s3": None},
        "aws-reserved/sso.amazonaws.com/AWSReservedSSO_Dev_1": {"s3": now - DAY},
        "aws-service-role/ecs.amazonaws.com/AWSServiceRoleForECS": {"s3": now - DAY},
    }
    iam_stand_in.polls_in_progress = 2
    # More than the three attempts that botocore makes by itself.
    iam_stand_in.faults = {GENERATE: first(4, THROTTLED)}
    running = service(iam={}, env=iam_stand_in.env | clock.env).start()
    hurry(running, clock, lambda: reads(running) == 4)
    assert set(iam_stand_in.reported) == set(list(iam_stand_in.roles)[:4])
    assert not reads(running, "failed")

    names, at = [role.rpartition("/")[2] for role in iam_stand_in.roles], seconds_until_now()
    running.feed([iam.delete(at, holder=f"role/{name}") for name in names])
    clock.skip(6 * MINUTE)
    [incident] = hurry(running, clock, running.incidents)
    assert (incident["rule"], incident["severity"]) == ("access-in-use-removed", "warning")
    assert (incident["subject"], incident["status"]) == ("role/reports", "open")


def test_a_restart_goes_on_where_it_stopped_and_a_day_later_reads_again(
    service, iam_stand_in, clock
):
    iam_stand_in.roles = {"a": {}, "b": {}}
    running = service(iam={}, env=iam_stand_in.env | clock.env).start()
    hurry(running, clock, lambda: reads(running) == 2)
    running.kill()
    iam_stand_in.roles["c"] = {}
    hurry(running.start(), clock, lambda: reads(running))
    skip_pause(running, clock, LOOK_EVERY)
    skip_pause(running, clock, 0)
    assert sorted(iam_stand_in.reported) == ["a", "b", "c"]

    skip_pause(running, clock, DAY)
    hurry(running, clock, lambda: reads(running) == 4)
    assert sorted(iam_stand_in.reported) == ["a", "a", "b", "b", "c", "c"]


def test_replicas_share_the_roles(service, postgres, iam_stand_in):
    iam_stand_in.roles = {f"r{number}": {} for number in range(8)}
    both = threading.Barrier(2, timeout=60)
    iam_stand_in.faults[SNAPSHOT] = lambda request: (
        "LocalManagedPolicy" in request.values() and both.wait() and None
    )
    shared = {"iam": {}, "store": postgres.new_database(), "env": iam_stand_in.env}
    one, other = service(**shared).start(), service(**shared).start()
    one.until(lambda: set(iam_stand_in.reported) == iam_stand_in.roles.keys())
    one.until(lambda: reads(one) + reads(other) == len(iam_stand_in.reported))
    assert reads(one) and reads(other)
    # Both may pick the same role at the same moment.
    assert len(iam_stand_in.reported) < 2 * len(iam_stand_in.roles)


def test_a_missing_permission_is_said_once_and_stops_nothing_else(service, iam_stand_in, clock):
    iam_stand_in.roles = {f"r{number}": {} for number in range(5)}
    iam_stand_in.faults[GENERATE] = lambda _: DENIED
    running = service(iam={}, env=iam_stand_in.env | clock.env).start()
    running.until(lambda: reads(running, "failed") == 3)
    skip_pause(running, clock, DAY)
    running.until(lambda: reads(running, "failed") >= 6 and looks(running) == 2)
    [line] = running.logged(COMPLAINT)
    assert line["account"] == ACCOUNT
    assert f"allow iam:{GENERATE} and iam:{GET}" in line["error"]
    assert not looks(running, "failed")

    # An SCP may shield one role, and another may have gone since the snapshot.
    answers = {"r0": DENIED, "r1": error("NoSuchEntity", 404)}
    iam_stand_in.faults[GENERATE] = lambda request: answers.get(request["Arn"][-2:])
    skip_pause(running, clock, LOOK_EVERY)
    hurry(running, clock, lambda: reads(running) == 3)


def test_a_job_that_fails_is_no_reading(service, iam_stand_in, clock):
    iam_stand_in.roles = {"api": {}}
    failure = "<JobStatus>FAILED</JobStatus><Error><Message>Try later</Message></Error>"
    iam_stand_in.faults[GET] = first(1, iam_stand_in.result(GET, failure))
    running = service(iam={}, env=iam_stand_in.env | clock.env).start()
    [line] = running.until(lambda: running.logged(COMPLAINT))
    assert (line["error"], reads(running)) == ("IAM could not make the report: Try later", 0)
    skip_pause(running, clock, LOOK_EVERY)
    hurry(running, clock, lambda: reads(running))


def test_no_report_is_started_while_a_subject_is_checked_again(service, iam_stand_in, clock):
    iam_stand_in.roles = {"api": {}}
    checking, release = threading.Event(), threading.Event()
    iam_stand_in.faults = {
        SNAPSHOT: lambda _: checking.wait(60) and None,
        "ListRolePolicies": lambda _: checking.set() or (release.wait(60) and None),
    }
    running = service(iam={"recheck_every": 1}, env=iam_stand_in.env | clock.env).start()
    running.feed(loss())
    running.until(lambda: looks(running))
    clock.skip(5)
    running.feed(loss(role="other"))
    assert not iam_stand_in.reported
    release.set()
    hurry(running, clock, lambda: reads(running))


def test_a_throttled_snapshot_goes_on_from_its_page_and_without_usage_no_report_is_read(
    service, iam_stand_in, clock
):
    iam_stand_in.roles = {"a": {}, "b": {}, "c": {}}
    answers = iter([THROTTLED] * 4 + [error("ServiceFailure", 500)] * 3)
    iam_stand_in.faults[SNAPSHOT] = lambda request: "Marker" in request and next(answers, None)
    running = service(iam={}, usage=False, env=iam_stand_in.env | clock.env).start()
    hurry(running, clock, lambda: looks(running))
    markers = [request.get("Marker") for request in iam_stand_in.asked(SNAPSHOT)]
    assert markers == [None, *["1"] * 8, "2", None]
    assert running.get("/api/v1/history?subject=role/c")[0] == 200
    assert not (looks(running, "failed") or iam_stand_in.reported)


def test_a_snapshot_that_fails_otherwise_soon_goes_on_from_its_page(service, iam_stand_in, clock):
    iam_stand_in.roles = {"a": {}, "b": {}, "c": {}}
    answers = iter([error("ExpiredToken", 403), (200, {}, b"a proxy's page")])
    iam_stand_in.faults = {
        "GetCallerIdentity": first(3, THROTTLED),
        SNAPSHOT: lambda request: "Marker" in request and next(answers, None),
    }
    running = service(iam={}, env=iam_stand_in.env | clock.env).start()
    hurry(running, clock, lambda: looks(running))
    markers = [request.get("Marker") for request in iam_stand_in.asked(SNAPSHOT)]
    assert markers == [None, "1", "1", "1", "2", None]
    assert looks(running, "failed") == 3
    hurry(running, clock, lambda: reads(running) == 3)


def test_a_snapshot_whose_marker_stays_refused_starts_again(service, iam_stand_in, clock):
    iam_stand_in.roles = {"a": {}, "b": {}}

    def refuse_the_first_marker(request):
        starts = sum("Marker" not in asked for asked in iam_stand_in.asked(SNAPSHOT))
        return "Marker" in request and starts == 1 and error("InvalidInput")

    iam_stand_in.faults[SNAPSHOT] = refuse_the_first_marker
    running = service(iam={}, usage=False, env=iam_stand_in.env | clock.env).start()
    hurry(running, clock, lambda: looks(running), step=20)
    assert running.get("/api/v1/history?subject=role/b")[0] == 200


def test_doctor_names_the_permissions_that_are_missing(service, iam_stand_in):
    iam_stand_in.roles = {"api": {}}

    def findings(**config):
        doctor = service(env=iam_stand_in.env, **config).command
        checks = json.loads(doctor("doctor", "--format", "json", expect=None).stdout)["checks"]
        return {check["check"]: (check["status"], check["fix"]) for check in checks}

    assert findings(iam={})["last accessed"] == ("ok", None)
    iam_stand_in.faults[GET] = lambda _: DENIED
    found = findings(iam={})
    assert (found["iam"][0], found["last accessed"][0]) == ("ok", "warn")
    assert f"iam:{GENERATE} and iam:{GET}" in found["last accessed"][1]
    iam_stand_in.faults[GET] = lambda _: (404, {}, b"a proxy's page")
    assert findings(iam={})["last accessed"][0] == "unknown"
    assert "last accessed" not in findings(iam={}, usage=False)
    status, fix = findings(iam={"role": "reader"})["iam"]
    assert status == "fail"
    assert "sts:TagSession" in fix
    iam_stand_in.faults[SNAPSHOT] = lambda _: THROTTLED
    assert findings(iam={})["iam"] == ("unknown", None)
