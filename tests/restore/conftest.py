import pytest

from tests.restore.emulated import new_account


@pytest.fixture
def cloud(moto):
    return new_account(moto)
