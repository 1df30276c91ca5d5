import shutil
import tempfile
from pathlib import Path

import pytest

from support.confined import ACCOUNTS, Confined, Site


@pytest.fixture(scope="session")
def shared_cache():
    """Any account can enter it, unlike pytest's own folders."""
    folder = Path(tempfile.mkdtemp(prefix="confined-cache-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def confined(shared_cache):
    confined = Confined(shared_cache)
    yield confined
    confined.close()


@pytest.fixture(params=ACCOUNTS)
def account(request, shared_cache):
    """The same, as root and as an ordinary account."""
    confined = Confined(shared_cache, request.param)
    yield confined
    confined.close()


@pytest.fixture
def site():
    with Site() as site:
        yield site
