import pytest
from hypothesis import HealthCheck, settings

from tests.support.environment import isolate
from tests.support.records import IDS

pytest_plugins = [
    "tests.support.servers",
    "tests.support.aws",
    "tests.support.account",
    "tests.support.faults",
    "tests.support.kafka",
    "tests.support.kubernetes",
    "tests.support.proxy",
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
