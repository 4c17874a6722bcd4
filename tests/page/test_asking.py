"""What a platform engineer asks each day, in Chromium."""

import html
import re

import pytest
from playwright.sync_api import expect

from detector.decoding.times import parse_time
from detector.util.durations import format_time
from tests.page.client import send
from tests.queries.shop import ADMIN, BUCKET, OTHER, STORY, allow, document
from tests.support import iam
from tests.support.records import ACCOUNT, record, seconds_until_now
from tests.support.service import Service

PHONE = {"width": 360, "height": 740}
MANY = [f"ec2:Describe{number}" for number in range(40)]
WIDE = iam.put(-7200, "wide", document(allow(MANY, f"{BUCKET}/logs/*")), "role/worker")
DENIAL = f"Traceback:\nAn error occurred (AccessDenied): {STORY[-1]['errorMessage']}"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A service that has read the shop's day, which ended two minutes ago."""
    links = [{"url": "https://ci.example.com/{session}", "caller": "deployer"}]
    running = Service(tmp_path_factory.mktemp("shop"), accounts={ACCOUNT: "shop"}, run_links=links)
    shift = seconds_until_now() - 160
    records = [
        record | {"eventTime": format_time(parse_time(record["eventTime"]).seconds + shift)}
        for record in (*STORY, WIDE)
    ]
    try:
        running.start().feed(records)
        running.until(running.incidents)
        yield running
    finally:
        running.kill()


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")


def test_what_changed_in_this_account_in_the_last_hour(shop, open_page):
    page = open_page(shop.url, java_script_enabled=False)
    page.get_by_role("link", name="Changes").click()
    page.get_by_role("link", name="shop", exact=True).first.click()
    wide = page.locator(".changes > li", has_text="wide on role/worker")
    expect(wide.get_by_role("link", name="The pipeline run")).to_have_attribute(
        "href", "https://ci.example.com/run"
    )
    assert MANY[-1] not in wide.inner_text()
    wide.get_by_text("The diff").click()
    expect(wide.locator(".statements")).to_contain_text(f"{max(MANY)} on {BUCKET}/logs/*")
    assert [action for action in MANY if f'"{action}"' not in wide.inner_text()] == []

    page.get_by_role("link", name="Last hour").click()
    edit, scp = f"app on role/api by dana as role/{ADMIN}", "Attached SCP region-lock"
    expect(page.locator(".changes > li")).to_have_count(2)
    expect(page.locator(".changes > li")).to_contain_text([edit, scp])
    page.get_by_role("link", name="dana").click()
    expect(page.locator(".effect")).to_have_text(["Lost ssm:GetParameter"])


def test_who_can_read_this_bucket(shop, open_page):
    page = open_page(shop.url, viewport=PHONE)
    search(page, "invoises")
    page.get_by_role("link", name="bucket/invoices").click()
    page.get_by_label("Action", exact=True).fill("s3:GetObject")
    page.keyboard.press("Enter")
    expect(page.locator(".outcome")).to_contain_text(
        [
            f"Allowed Account {OTHER}",
            "Allowed role/api By app",
            f"Allowed role/worker By app Only on {BUCKET}/2025/*",
            "Unknown role/auditor",
        ]
    )
    page.get_by_role("link", name="aws-policy/ReadOnlyAccess").click()
    expect(page.locator("#holds")).to_contain_text("Its document was never seen")
    expect(page.locator("#users")).to_contain_text("Held by role/auditor")
    expect(page.locator("#changes")).to_contain_text("iam:AttachRolePolicy")


def test_what_has_this_role_used_and_can_this_policy_go(shop, open_page):
    page = open_page(f"{shop.url}/usage?subject=api")
    expect(page.locator("#uses li")).to_have_text([re.compile(r"ssm:GetParameter[\s\S]*worked")])
    expect(page.locator("#users")).to_contain_text("serviceaccount/shop/api")
    expect(page.locator("#holds .badge")).to_have_text(["Unused", "Cannot tell", "Cannot tell"])
    expect(page.locator("#holds .basis")).to_contain_text("but no data events")
    page.locator("#holds").get_by_role("link", name="legacy").click()
    expect(page.locator("#holds .badge")).to_have_text(["Unused"])
    expect(page.locator("#holds .basis")).to_contain_text("showed successful reads")
    expect(page.locator("#users")).to_contain_text("was seen from role/api, role/worker")


def test_why_is_this_pod_denied(shop, open_page):
    page = open_page(shop.url, viewport=PHONE)
    search(page, DENIAL)
    explained = page.locator(".explained")
    expect(explained).to_contain_text("role/api was denied ssm:GetParameter")
    expect(explained).to_contain_text(
        re.compile(f"It last worked at .*Suspect.*{ADMIN}", re.DOTALL)
    )
    assert page.url == f"{shop.url}/search"

    search(page, "system:serviceaccount:shop:api")
    page.get_by_role("link", name="serviceaccount/shop/api").click()
    page.get_by_label("Action", exact=True).fill("ssm:GetParameter")
    page.keyboard.press("Enter")
    expect(page.locator("#answer .badge")).to_have_text("Denied")
    expect(page.locator("#lost-by")).to_contain_text("app on role/api by dana")


def test_a_role_and_its_incident_show_that_the_call_stopped_at_the_change(shop, open_page):
    for path in ("history/role/api", f"incidents/{shop.incidents()[0]['id']}"):
        page = open_page(f"{shop.url}/{path}", viewport=PHONE)
        marks = ("rect.succeeded", "line.change", "rect.denied")
        worked, changed, denied = (page.locator(f".activity {mark}").last for mark in marks)
        assert worked.bounding_box()["x"] < changed.bounding_box()["x"]
        assert worked.bounding_box()["y"] < denied.bounding_box()["y"]
        assert changed.bounding_box()["x"] < sum(map(denied.bounding_box().get, ("x", "width")))
        expect(page.locator(".key li").last).to_contain_text("iam:PutRolePolicy app by dana")
        words = re.compile("ssm:GetParameter last worked at .* UTC, and was last denied at")
        expect(page.get_by_role("img", name=words)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_every_link_of_a_role_s_page_leads_to_a_page(shop):
    links = set(re.findall(r'href="\.\./\.\.(/[^"#]*)', shop.get("/history/role/api")[1]))
    assert len(links) > 10
    assert [link for link in links if shop.get(link.replace("&amp;", "&"))[0] != 200] == []


def test_a_paste_that_is_too_long_is_refused_in_words(shop):
    answer = send(shop, "POST", "/search", form={"q": "denied " * 10_000})
    assert (answer.status, "paste only the error" in answer.text) == (400, True)


def test_a_busy_resource_shows_its_callers_a_page_at_a_time(shop):
    at, request = seconds_until_now() - 60, {"bucketName": "busy", "key": "a"}
    shop.feed([record(at, "s3:GetObject", request, by=f"reader-{n:03}") for n in range(501)])
    path = "/history/bucket/busy"
    first = shop.until(lambda: re.search(r'(\?holders=.*?)#users">Look at', shop.get(path)[1]))
    rest = shop.get(path + html.unescape(first[1]))[1]
    assert set(re.findall(r"reader-\d+", rest.partition('id="users"')[2])) == {"reader-500"}
    assert "only some of its callers" in rest
    assert "Look at the next" not in rest
