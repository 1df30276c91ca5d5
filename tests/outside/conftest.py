import pytest

from support import packages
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


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return packages.build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def site(wheel):
    """Where the wheel is installed for this interpreter."""
    return packages.import_wheel(wheel)


@pytest.fixture(scope="session")
def npm_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    packages.install_tarball(folder)
    return folder
