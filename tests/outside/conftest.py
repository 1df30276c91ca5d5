import contextlib
import functools

import pytest
from playwright.sync_api import expect, sync_playwright

from support import packages
from support.certificates import Authority
from support.databases import Postgres, Redis
from support.desk import Desk, launch
from support.gate import Gate
from support.hooked import Hooked
from support.proxy import POLICY as PROXY_POLICY
from support.proxy import Proxy
from support.receiver import Receiver


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the fault tests at full size")


@pytest.fixture
def gate(tmp_path):
    """An empty folder. Afterwards, its logs, errors, metrics and audit log are searched."""
    gate = Gate(tmp_path)
    yield gate
    gate.close()


@pytest.fixture(scope="module")
def database_of():
    """Starts a server of each kind when it is first needed."""
    with contextlib.ExitStack() as running:
        yield functools.cache(lambda kind: running.enter_context(kind()))


@pytest.fixture(params=["sqlite", Postgres, Redis])
def each_ledger(request, database_of, gate, monkeypatch):
    """With `usefixtures`, the test's gate is on each kind of ledger in turn."""
    if request.param != "sqlite":
        url = database_of(request.param).new_url()
        for name, value in [("URL", url), ("NETWORK_TIMEOUT_MS", "10000")]:
            gate.env[f"ONCEGATE_LEDGER_{name}"] = value
            monkeypatch.setenv(f"ONCEGATE_LEDGER_{name}", value)


@pytest.fixture
def hooked(gate):
    hooked = Hooked(gate)
    yield hooked
    hooked.close()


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


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls")).issue("localhost")


@pytest.fixture(scope="module")
def browser(tls):
    with sync_playwright() as playwright:
        expect.set_options(timeout=20_000)
        yield launch(playwright, tls[0])


@pytest.fixture(scope="module")
def desks_database():
    with Postgres() as database:
        yield database


@pytest.fixture(params=["direct", "https-postgres"])
def desk(request, desks_database, gate, browser, tls):
    company = [tls, desks_database] if request.param != "direct" else []
    with Desk(gate, browser, *company) as desk:
        yield desk
    assert [person.faults for person in desk.people if person.faults] == []


@pytest.fixture
def proxy(gate):
    proxy = Proxy(gate.init(PROXY_POLICY))
    yield proxy
    for wire in proxy.wires:
        wire.close()
    gate.said.append(proxy.log.read_text())
