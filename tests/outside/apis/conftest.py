import pytest

from support.stand_in import StandIn


@pytest.fixture
def api():
    api = StandIn()
    yield api
    api.close()
