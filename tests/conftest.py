import pytest
from hypothesis import settings

import worlddb

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.wdb"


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
