import pytest

from support.gate import Gate
from support.receiver import Receiver


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the fault tests at full size")


@pytest.fixture
def gate(tmp_path):
    """An empty folder. Afterwards, its logs, errors, metrics and audit log are searched."""
    gate = Gate(tmp_path)
    yield gate
    gate.close()


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()
