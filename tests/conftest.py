import gc
import os
import sys

import pytest
from hypothesis import settings

import cuda_shim
import worlddb
from stores import Clock
from worlddb.jobs import expiring, pruning, purging
from worlddb.models import counting
from worlddb.models.counting import cached_tokenizer, download_tokenizer

# A shared server would otherwise outlast its test by half a minute.
os.environ["WORLDDB_IDLE_SECONDS"] = "2"

# Or what a test finds would depend on how long it had run. Those of the jobs set their own.
purging._QUIET_S = expiring._EVERY_S = pruning._EVERY_S = 3600.0

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or each full collection of garbage would walk every library that any test imports."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _tokenizer():
    """Or what fits a pack would depend on what this machine has downloaded."""
    if not cached_tokenizer():
        download_tokenizer()


@pytest.fixture(autouse=True)
def _process_as_it_was():
    """A shipped model and a server each change the whole process, and files run in any order."""
    interval = sys.getswitchinterval()
    yield
    sys.setswitchinterval(interval)
    counting._shipped = None


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.wdb"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def db(path):
    """A store with no embedder."""
    with worlddb.open(path, embedder=None, sync=False) as db:
        yield db


@pytest.fixture
def embedded(tmp_path):
    """A store with the default model."""
    with worlddb.open(tmp_path / "embedded.wdb", sync=False) as db:
        yield db


@pytest.fixture
def gpu(monkeypatch):
    """Puts the shim in CuPy's place, and returns its counters."""
    monkeypatch.setitem(sys.modules, "cupy", cuda_shim)
    monkeypatch.setattr(cuda_shim.device, "total_bytes", 1 << 30)
    vars(cuda_shim.device).update(peak_bytes=0, sent_bytes=0, launches=[])
    return cuda_shim.device
