"""The served page and the saved report, in Chromium."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.command import detector
from tests.support.records import (
    ACCOUNT,
    CROSSPLANE,
    delete,
    denied,
    lines,
    loss,
    policy,
    put,
    refused,
    seconds_until_now,
)
from tests.support.service import Service

HOSTILE = "\"'></title></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e"
SPELLED_OUT = HOSTILE.replace("\u202e", "\\u202e")
STAGING = "444455556666"
PHONE = {"width": 360, "height": 740}


def records(now):
    hostile = {"role": HOSTILE.replace("/", "") + "w" * 200, "by": HOSTILE, "account": STAGING}
    return [
        put(now - 900, document=policy("s3:GetObject", "s3:It's  $(here)"), agent=CROSSPLANE),
        delete(now - 300, agent=CROSSPLANE),
        *(refused(now - 299 + 20 * each, agent=CROSSPLANE) for each in range(14)),
        denied(now - 200),
        put(now - 900, role="billing"),
        *loss(now - 500, role="billing"),
        put(now - 400, role="billing"),
        put(now - 900, HOSTILE, document=policy(HOSTILE), **hostile),
        delete(now - 600, HOSTILE, **hostile),
        refused(
            now - 599,
            HOSTILE,
            document=policy(HOSTILE, effect=HOSTILE),
            error=("MalformedPolicyDocumentException", HOSTILE),
            **hostile,
        ),
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("site"), accounts={ACCOUNT: "production"})
    try:
        running.start().feed(records(seconds_until_now()))
        running.until(lambda: running.metric("detector_notifications_total", outcome="sent") >= 2)
        yield running
    finally:
        running.kill()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(detector("scan", "-", "--format", "html", stdin=lines(records(0))).stdout)
    return path.as_uri()


def incident_of(site, name):
    (found,) = [each for each in site.incidents() if name in each["subject"]]
    return found, f"{site.url}/incidents/{found['id']}"


def test_an_incident_shows_its_picture_its_cause_and_its_diff(site, open_page):
    page = open_page(site.url)
    page.get_by_role("row", name="role/orders-api").get_by_role("link", name="Lost inline").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("lost inline policy")
    expect(page.locator(".lane")).to_have_text(
        ["Policy gone", "Failed calls 14", "Denials 1", "Alerts"]
    )
    marks = [page.locator(f"circle.{kind}").first for kind in ("removed", "denied", "trigger")]
    removal, denial, alert = (mark.bounding_box()["x"] for mark in marks)
    assert removal < denial < alert
    expect(page.locator(".entries li").last).to_contain_text("log was alerted")
    expect(page.locator("mark")).to_have_text('"Effect": "allow"')
    expect(page.locator(".diff .added", has_text="sqs:SendMessage")).to_be_visible()


def test_a_repaired_incident_shows_the_repair_and_keeps_its_diff(site, open_page):
    page = open_page(incident_of(site, "billing")[1])
    expect(page.locator(".verdict")).to_contain_text("Restored by")
    expect(page.locator("circle.put")).to_be_visible()
    expect(page.locator(".diff .added", has_text='"allow"')).to_be_visible()
    expect(page.locator(".command")).to_have_count(0)


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_the_keyboard_alone_copies_the_exact_command(site, open_page, clipboard_api):
    incident, url = incident_of(site, "orders-api")
    page = open_page(url, permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('')")
    if not clipboard_api:
        page.evaluate("navigator.clipboard.writeText = undefined")
    button = page.get_by_role("button", name="Copy the command of step 3")
    for _ in range(45):
        page.keyboard.press("Tab")
        if button.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == incident["recovery"][0]["command"]


def test_filters_and_paging_need_no_script(site, open_page):
    page = open_page(site.url, java_script_enabled=False)
    rows = page.locator(".row")
    expect(rows).to_have_count(3)
    page.get_by_label("Account").select_option(label=f"production ({ACCOUNT})")
    page.get_by_label("Status").select_option("resolved")
    page.get_by_role("button", name="Filter").click()
    expect(rows).to_have_text([re.compile("role/billing")])
    page.get_by_label("Subject").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No incident matches")).to_be_visible()
    expect(page.get_by_label("Subject")).to_have_value(SPELLED_OUT)

    page.goto(f"{site.url}/?limit=1&account={ACCOUNT}")
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_text([re.compile("role/billing")])
    expect(page.get_by_role("link", name="Next")).to_have_count(0)
    page.get_by_role("link", name="Previous").click()
    expect(rows).to_have_text([re.compile("role/orders-api")])


def test_the_table_sorts_with_open_ones_first_and_a_mistyped_filter_keeps_the_form(site, open_page):
    page = open_page(site.url, viewport=PHONE)
    subjects = page.get_by_role("rowheader")
    for column, direction, order in [
        ("Impact", "descending", ["orders-api", "onerror", "billing"]),
        ("Impact", "ascending", ["onerror", "orders-api", "billing"]),
    ]:
        page.get_by_role("link", name=column, exact=True).click()
        expect(page.locator(f"[aria-sort={direction}]")).to_have_text(column)
        expect(subjects).to_contain_text(order)
    assert page.locator(".row").last.bounding_box()["height"] < PHONE["height"] / 8

    page.wait_for_load_state()
    page.get_by_text("Filters").click()
    page.get_by_label("Subject").fill("i")
    page.get_by_label("Begun since").fill("lately")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("got 'lately'")
    expect(page.locator("[aria-invalid]")).to_have_value("lately")
    page.get_by_label("Begun since").fill("1d")
    page.keyboard.press("Enter")
    expect(page.locator(".counts")).to_have_text("3 found, 2 open")
    expect(subjects).to_contain_text(order)
    page.get_by_role("link", name="role/billing").click()
    expect(page).to_have_url(f"{site.url}/history/role/billing?account={ACCOUNT}")


def test_a_phone_has_the_first_copy_on_its_first_screen_and_times_have_one_style(site, open_page):
    incident, url = incident_of(site, "orders-api")
    page = open_page(url, viewport=PHONE)
    with_copy = (url, f"{site.url}/alerts/{incident['alert_id']}")
    for path in (*with_copy, f"{site.url}/history/role/orders-api", f"{site.url}/changes"):
        page.goto(path)
        if path in with_copy:
            expect(page.locator(".copy").first).to_be_in_viewport(ratio=1)
        times = re.findall(r".?\d\d:\d\d(?::\d\d)?(?![:\d]).{0,4}", page.inner_text("main"))
        assert times
        assert [time for time in times if not time.endswith(" UTC")] == []


def test_a_post_mortem_is_one_file_that_needs_no_service(site, open_page, tmp_path):
    page = open_page(incident_of(site, "orders-api")[1])
    with page.expect_download() as download:
        page.get_by_role("link", name="Post-mortem").click()
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    page = open_page(saved.as_uri(), offline=True)
    expect(page.locator(".entries li").last).to_have_text(re.compile(r"^20.* UTClog was alerted"))
    expect(page.locator("mark")).to_have_text('"Effect": "allow"')
    expect(page.locator("a:not([href^='#'], [href^='https:']), form")).to_have_count(0)


def test_hostile_text_stays_text_and_fits_a_phone(site, report, open_page):
    incident, own_page = incident_of(site, "onerror")
    role = f"{site.url}/history?{urlencode({'subject': incident['subject']})}"
    for url in (site.url, own_page, report, role, f"{site.url}/changes"):
        page = open_page(url, viewport=PHONE, color_scheme="dark")
        page.locator("details").evaluate_all("all => all.forEach((one) => (one.open = true))")
        # A list gives only the role's name, which can hold no slash.
        wanted = SPELLED_OUT.replace("/", "") if url == site.url else SPELLED_OUT
        assert wanted in page.inner_text("main")
        assert "\u202e" not in page.content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_colours_follow_the_system(report, open_page):
    page = open_page(report, color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 25)")


def test_a_saved_report_filters_and_links_within_itself(report, open_page):
    page = open_page(report, offline=True)
    articles = page.locator("article:visible")
    expect(articles).to_have_count(3)
    page.get_by_role("row", name="role/billing").get_by_role("link").click()
    expect(page.get_by_role("heading", name="role/billing")).to_be_in_viewport()
    page.get_by_label("Status").select_option("open")
    expect(articles).to_have_count(2)
    page.get_by_label("Subject").fill("ORDERS")
    expect(articles).to_have_count(1)
    page.get_by_label("Subject").fill(f" arn:aws:iam::{ACCOUNT}:role/team/orders-api ")
    page.get_by_label("Caller").fill(f"arn:aws:sts::{ACCOUNT}:assumed-role/deployer/run-7")
    expect(page.locator(".counts")).to_have_text("1 found, 1 open")
    expect(page.get_by_role("button", name="Copy the command of step 3")).to_be_visible()
    page.get_by_label("Account").select_option(STAGING)
    expect(page.get_by_text("No incident matches")).to_be_visible()


def test_a_link_from_another_site_leads_through_sign_in_only_once(service, open_page):
    running = service(token="open-sesame").start()
    running.feed(loss(seconds_until_now() - 60))
    _, url = incident_of(running, "orders-api")
    page = open_page(url)
    assert "orders-api" not in page.content()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    page.get_by_label("Token").fill("open-sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("role/orders-api")
    assert page.url == url
    assert page.evaluate("document.cookie") == ""

    page.goto(f"data:text/html,<a href='{url}'>In a chat</a>")
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("role/orders-api")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
