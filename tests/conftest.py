import pytest
from hypothesis import HealthCheck, settings

from tests.support.environment import isolate
from tests.support.records import IDS
from tests.support.tools import Tool

pytest_plugins = [
    "tests.support.servers",
    "tests.support.aws",
    "tests.support.account",
    "tests.support.faults",
    "tests.support.kafka",
    "tests.support.kubernetes",
    "tests.support.proxy",
    "tests.support.iam_stand_in",
    "tests.support.service",
    "tests.support.shell",
]

isolate()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
IDS.seed("collection")


@pytest.fixture(autouse=True)
def _seeded_ids(request):
    """Ids break ties between events and appear in output, so a test gets the same ones each run."""
    IDS.seed(request.node.nodeid)


def pytest_itemcollected(item):
    if _needs_a_server(item):
        item.add_marker("server")


def _needs_a_server(item):
    """Whether the test has a fixture of `pytest_plugins`, or its file imports a server or tool."""
    fixtures = dict(item._fixtureinfo.name2fixturedefs)
    if "store_url" in fixtures and item.callspec.params["store_url"] == "sqlite":
        del fixtures["store_url"]
    if any(each[-1].func.__module__ in pytest_plugins for each in fixtures.values()):
        return True
    imported = vars(item.module)
    starters = {"Service", "serving", "serving_moto"}
    return bool(starters & imported.keys()) or any(isinstance(e, Tool) for e in imported.values())
