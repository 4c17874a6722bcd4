"""An alert's page, pages that keep themselves current, and acting from them, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from detector.util.durations import format_time
from tests.page.client import bearer, send
from tests.support.records import (
    ACCOUNT,
    START,
    delete,
    denied,
    loss,
    policy,
    put,
    refused,
    seconds_until_now,
)
from tests.support.servers import free_port
from tests.support.service import Service

NOW = seconds_until_now()
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Each test has a caller of its own, and so an alert of its own."""
    running = Service(
        tmp_path_factory.mktemp("acting"),
        token="read",
        write_token="write",
        user_header="X-User",
        external_url="https://detector.example/on&call",
        accounts={ACCOUNT: "production"},
    )
    try:
        yield running.start()
    finally:
        running.kill()


def rollout(site, caller, count):
    """Breaks the roles `CALLER-0` and so on, and returns their alert's id."""
    roles = [f"{caller}-{number}" for number in range(count)]
    site.feed([put(NOW - 900, role=role, by=caller) for role in roles])
    site.feed([each for role in roles for each in loss(NOW - 300, role=role, by=caller)])
    return site.until(lambda: all(ids := [e["alert_id"] for e in own(site, caller)]) and ids[0])


def own(site, caller):
    return [each for each in site.incidents() if each["subject"].startswith(f"role/{caller}-")]


def signed_in(open_page, url, token, **options):
    page = open_page(url, **options)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()
    return page


def come_back_to(page):
    """A page refreshes at once when its tab is shown again, which spares a test the wait."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_an_alert_s_page_shows_all_and_each_incident_leads_back(site, open_page):
    alert_id = rollout(site, "whole", 4)
    site.feed([denied(NOW - 100, by="whole-2"), put(NOW - 50, role="whole-0", by="whole")])
    page = signed_in(open_page, f"{site.url}/alerts/{alert_id}", "read", viewport=PHONE)
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("^role/whole-2.*2 more"))
    expect(page.locator(".verdict")).to_contain_text("3 of 4 incidents are open. 1 call denied")
    order = [re.compile(f"role/whole-{each}") for each in ("2", "[13]", "[13]", "0")]
    expect(page.locator(".row")).to_have_text(order)
    command = f"detector restore --alert {alert_id} --url 'https://detector.example/on&call'"
    expect(page.locator("#way-back pre")).to_have_text(command)
    described = send(site, "GET", f"/api/v1/alerts/{alert_id}", bearer("read")).json
    assert described["restore"] == command
    assert described["impact"] == {"denied": 1, "actions": ["s3:GetObject"]}
    button, text = (page.locator(f"#way-back {each}").bounding_box() for each in (".copy", "pre"))
    assert button["y"] < text["y"]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.locator(".row", has_text="role/whole-0").locator(".to-incident").click()
    expect(page.locator("article .badge")).to_have_text("Restored")
    expect(page.locator("#part-of")).to_contain_text("3 others are still open")
    page.get_by_role("link", name="4 incidents in its alert").click()
    expect(page).to_have_url(f"{site.url}/alerts/{alert_id}")


def test_the_filter_is_kept_on_the_way_back_and_a_role_has_a_history(site, open_page):
    site.feed([put(NOW - 950, "logs", role="past-1", document=policy("logs:PutLogEvents"))])
    rollout(site, "past", 2)
    page = signed_in(open_page, site.url, "read")
    page.get_by_label("Subject").fill(f" arn:aws:iam::{ACCOUNT}:role/past-1")
    page.get_by_label("Begun since").fill("1d")
    page.keyboard.press("Enter")
    expect(page.locator(".counts")).to_have_text("1 found, 1 open")
    filtered = page.url
    page.locator(".to-incident").click()
    page.get_by_role("link", name="Its alert", exact=True).click()
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_role("link", name="Back to the list").click()
    expect(page.locator(".row")).to_have_text([re.compile("role/past-1")])
    expect(page.get_by_label("Begun since")).to_have_value("1d")

    page.goto(filtered)
    page.locator(".to-incident").click()
    page.get_by_role("link", name="Its history").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("role/past-1")
    expect(page.locator(".effect")).to_have_text(
        ["Lost s3:GetObject", "Gained s3:GetObject", "Gained logs:PutLogEvents"]
    )
    page.locator(".holds summary").click()
    expect(page.locator(".holds .code")).to_contain_text("logs:PutLogEvents")


def test_each_of_two_lost_policies_has_its_own_cause_diff_start_and_caller(site, open_page):
    rollout(site, "two", 1)
    logs, other = policy("logs:PutLogEvents"), {"role": "two-0", "by": "other-team"}
    broken = logs.replace('"*"', '"a-log-group"')
    site.feed([put(NOW - 900, "logs", document=logs, **other), delete(NOW - 120, "logs", **other)])
    site.feed([refused(NOW - 119, "logs", document=broken, **other)])
    page = signed_in(open_page, f"{site.url}/?caller=role/two", "read", viewport=PHONE)
    expect(page.get_by_label("Caller")).to_be_hidden()
    page.locator(".to-incident").click()
    starts = [format_time(START + NOW - ago)[11:16] for ago in (300, 120)]
    expect(page.locator(".item")).to_have_text(
        [
            re.compile(f"policy app, lost .*{starts[0]} UTC.*role/two .*Effect is", re.DOTALL),
            re.compile(f"policy logs, lost .*{starts[1]} UTC.*other-team .*a-log-group", re.DOTALL),
        ]
    )
    expect(page.locator("mark")).to_have_text(['"Effect": "allow"', '"Resource": "a-log-group"'])
    expect(page.locator(".diff")).to_contain_text(["sqs:SendMessage", "a-log-group"])


def test_an_open_page_follows_the_repair_and_keeps_what_is_typed(site, open_page):
    alert_id = rollout(site, "live", 2)
    url = f"{site.url}/incidents/{own(site, 'live')[0]['id']}"
    page = signed_in(open_page, url, "write")
    page.get_by_text("The events, with").click()
    page.get_by_text("Silence…").click()
    reason = page.get_by_role("form", name="Silence").get_by_label("Reason")
    reason.fill("half typ")

    body = {"alert": alert_id, "for": "1h", "reason": "by a colleague"}
    send(site, "POST", "/api/v1/silences", bearer("write"), json=body)
    site.feed([denied(NOW - 100, by="live-0")])
    page.clock.install()
    come_back_to(page)
    expect(page.locator(".notice")).to_contain_text("by a colleague")
    expect(page.locator(".lane", has_text="Denials")).to_be_visible()
    expect(reason).to_have_value("half typ")
    expect(reason).to_be_focused()
    expect(page.get_by_role("cell", name="s3:GetObject")).to_be_visible()
    expect(page.locator(".command").first).to_be_visible()

    site.feed([put(NOW - 50, role="live-0", by="live")])
    page.clock.fast_forward(5000)  # Here the page's own timer does it.
    expect(page.locator("article .badge")).to_have_text("Restored")
    expect(page.locator(".command, #actions")).to_have_count(0)
    expect(page).to_have_title(re.compile("^Restored"))
    updated, fresh = page.locator("#main"), open_page("about:blank")
    fresh.context.add_cookies(page.context.cookies())

    def is_like_a_fresh_page():
        fresh.goto(url)
        come_back_to(page)
        return updated.text_content().split() == fresh.text_content("#main").split()

    site.until(is_like_a_fresh_page)

    cookie = "{name}={value}".format(**page.context.cookies()[0])
    send(site, "POST", "/logout", {"Cookie": cookie})
    come_back_to(page)
    expect(page.get_by_role("alert")).to_contain_text("not being updated: you are signed out")


def test_a_page_warns_of_a_source_that_is_down_and_says_when_it_is_cut_off(service, open_page):
    closed = f"http://127.0.0.1:{free_port()}"
    source = {"type": "sqs", "queue_url": f"{closed}/{ACCOUNT}/events"}
    running = service(sources=[source], env={"AWS_ENDPOINT_URL": closed})
    running.start().until(lambda: "is down" in running.get("/silences")[1])
    page = open_page(running.url)
    expect(page.locator(".notice")).to_contain_text("The source sqs is down")
    page.context.set_offline(True)
    come_back_to(page)
    expect(page.get_by_role("alert")).to_contain_text("the service does not answer")
    expect(page.get_by_role("alert")).to_contain_text(f"as of {page.inner_text('#as-of')}")
    page.context.set_offline(False)
    come_back_to(page)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_silencing_and_resolving_need_no_script(site, open_page):
    alert_id = rollout(site, "act", 3)
    url = f"{site.url}/incidents/{own(site, 'act')[0]['id']}"
    page = signed_in(open_page, url, "write", java_script_enabled=False)

    def submit(name, reason):
        page.locator("#actions summary", has_text=name).click()
        form = page.get_by_role("form", name=name)
        form.get_by_label("Reason").fill(reason)
        form.get_by_label("Your name").fill("the on-call")
        form.get_by_role("button").click()

    submit("Silence", "looking <into> it")
    expect(page.locator(".notice")).to_contain_text(re.compile("by the on-call.*looking <into> it"))
    page.get_by_role("button", name="End the silence").click()
    expect(page.locator(".notice")).to_have_count(0)
    submit("Resolve", "retired")
    expect(page.locator("article .verdict")).to_contain_text(re.compile("the on-call.*retired"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("lost inline policy")
    assert page.url == url

    page.goto(f"{site.url}/alerts/{alert_id}")
    submit("Silence", "the whole rollout")
    expect(page.locator(".row", has_text="Silenced")).to_have_count(2)
    # A loss that joins the alert after the page was made is not resolved unseen.
    site.feed(loss(NOW - 200, role="act-late", by="act"))
    site.until(lambda: own(site, "act")[-1]["alert_id"] == alert_id)
    submit("Resolve", "all retired")
    expect(page.locator("#left-open")).to_contain_text(
        "2 incidents that the page showed have ended"
    )
    expect(page.locator(".notice")).to_contain_text("role/act-late was not among those shown")
    page.goto(f"{site.url}/alerts/{alert_id}")
    expect(page.locator(".row[data-status=open]")).to_have_text([re.compile("role/act-late")])
    assert [each["reason"] for each in own(site, "act")] == ["retired", *["all retired"] * 2, None]


def tap_twice(page, button):
    """Sends the form, and then the same request again. Both must lead to the same page."""
    with page.expect_request(lambda request: request.method == "POST") as sent:
        button.click()
    page.wait_for_load_state()
    again = page.request.fetch(sent.value)
    assert again.status == 200
    expect(page).to_have_url(again.url)


def test_a_silence_is_added_before_the_work_extended_ended_and_found_again(site, open_page):
    rollout(site, "plan", 2)
    page = signed_in(open_page, f"{site.url}/silences", "write", viewport=PHONE)
    page.get_by_text("Add a silence…").click()
    form = page.get_by_role("form", name="Add a silence")
    form.get_by_label("Subject").fill("role/plan/")
    form.get_by_label("Start").fill("2030-01-02T22:00")
    form.get_by_label("Reason").fill("the upgrade")
    form.get_by_label("Your name").fill("platform")
    form.get_by_role("button", name="Add the silence").click()
    expect(page.get_by_role("alert")).to_have_text("subject: role/plan/ ends before the name.")
    form.get_by_label("Subject").fill("role/plan-*")
    page.keyboard.press("Enter")
    expect(page.locator("#reach")).to_have_text("It matches 2 open incidents.")
    expect(page.locator("#reach")).to_be_in_viewport()

    tap_twice(page, form.get_by_role("button", name="Add the silence"))
    card = page.locator(".silence")
    expect(card).to_contain_text(re.compile("Pending.*until 2030-01-03 00:00:00 UTC", re.DOTALL))
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_text("Extend…").click()
    page.get_by_label("By", exact=True).select_option(label="4 hours")
    tap_twice(page, page.get_by_role("button", name="Extend the silence"))
    page.reload()
    expect(card).to_contain_text(re.compile("extended by platform.*04:00:00 UTC", re.DOTALL))
    page.get_by_text("End…", exact=True).click()
    page.get_by_role("form", name="End", exact=True).get_by_label("Your name").fill("the on-call")
    tap_twice(page, page.get_by_role("button", name="End the silence", exact=True))

    page.goto(f"{site.url}/silences?text=UPGRADE")
    expect(card).to_have_count(0)
    page.get_by_role("link", name="Expired").click()
    expect(card).to_have_text([re.compile("Ended by the on-call .* before it began")])
    page.get_by_role("link", name="Add it again").click()
    expect(form.get_by_label("Subject")).to_have_value("role/plan-*")


def open_the_resolve_form(page):
    page.locator("#resolve summary").click()
    form = page.get_by_role("form", name="Resolve")
    form.get_by_label("Reason").fill("meant")
    form.get_by_label("Your name").fill("the on-call")
    return form.get_by_role("button")


@pytest.mark.parametrize("kind", ["incidents", "alerts"])
def test_a_second_policy_that_is_lost_under_an_open_form_stays_open(site, open_page, kind):
    alert_id = rollout(site, kind, 1)
    page = signed_in(open_page, f"{site.url}/{kind}/{alert_id}", "write")
    button = open_the_resolve_form(page)
    site.feed(loss(NOW - 100, name="logs", role=f"{kind}-0", by=kind))
    come_back_to(page)
    expect(page.get_by_role("heading", level=1)).to_contain_text("logs")
    button.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing was resolved")
    assert own(site, kind)[0]["missing"] == ["app", "logs"]

    page.get_by_role("link", name="has lost more than was shown; it now lacks app and logs").click()
    tap_twice(page, open_the_resolve_form(page))
    expect(page.locator("article .badge")).to_have_text("Resolved by hand")


def test_the_refresh_widens_a_form_only_while_it_is_closed(site, open_page):
    alert_id = rollout(site, "wide", 2)
    page = signed_in(open_page, f"{site.url}/alerts/{alert_id}", "write")

    def joins(name, total):
        site.feed(loss(NOW - 200, role=name, by="wide"))
        site.until(lambda: all(each["alert_id"] for each in own(site, "wide")))
        come_back_to(page)
        expect(page.locator(".row")).to_have_count(total)

    joins("wide-seen", 3)
    button = open_the_resolve_form(page)
    joins("wide-unseen", 4)
    expect(button).to_have_text("Resolve 3 incidents")
    button.click()
    expect(page.locator(".notice")).to_contain_text("role/wide-unseen was not among those shown")
    assert [e["subject"] for e in own(site, "wide") if e["missing"]] == ["role/wide-unseen"]


def test_a_relapse_is_one_row_and_its_alert_is_not_green_for_a_repair_that_did_not_last(site):
    alert_id = rollout(site, "again", 1)
    site.feed(
        [put(NOW - 200, role="again-0", by="again"), *loss(NOW - 100, role="again-0", by="again")]
    )
    site.until(lambda: [each["alert_id"] for each in own(site, "again")] == [alert_id] * 2)
    old, new = own(site, "again")
    listed = site.get("/?subject=again-0", bearer("read"))[1]
    assert re.findall(r'<tr id="row-(\w+)"', listed) == [new["id"]]
    assert ("1 found" in listed, ">2 times<" in listed) == (True, True)
    assert f"incidents/{old['id']}" in site.get(f"/incidents/{new['id']}", bearer("read"))[1]
    assert "1 incident is open" in site.get(f"/alerts/{alert_id}", bearer("read"))[1]
    send(site, "POST", f"/api/v1/alerts/{alert_id}/resolve", bearer("write"), json={"reason": "x"})
    assert (
        '<article id="alert" class="ended">' in site.get(f"/alerts/{alert_id}", bearer("read"))[1]
    )


def test_the_read_token_offers_no_form_and_a_proxy_names_the_user(site, open_page):
    url = f"{site.url}/alerts/{rollout(site, 'named', 1)}"
    page = signed_in(open_page, url, "read", extra_http_headers={"X-User": "sre@example.com"})
    expect(page.locator("main form")).to_have_count(0)
    page.get_by_role("link", name="Sign in with the write token").click()
    page.get_by_label("Token").fill("write")
    page.keyboard.press("Enter")
    page.get_by_text("Resolve…").click()
    expect(page.get_by_label("Your name")).to_have_count(0)
    page.get_by_role("form", name="Resolve").get_by_label("Reason").fill("meant")
    page.get_by_role("button", name="Resolve as sre@example.com").click()
    expect(page.locator(".row .badge")).to_have_text("Resolved by hand")
    assert own(site, "named")[0]["resolved_by"] == "sre@example.com"
