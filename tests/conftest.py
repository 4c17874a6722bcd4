from hypothesis import HealthCheck, settings

from tests.support.environment import isolate

pytest_plugins = [
    "tests.support.servers",
    "tests.support.aws",
    "tests.support.account",
    "tests.support.faults",
    "tests.support.kafka",
    "tests.support.proxy",
    "tests.support.service",
    "tests.support.shell",
]

isolate()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
