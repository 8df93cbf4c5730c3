from contextlib import ExitStack

import pytest

import worlddb


@pytest.fixture
def store(tmp_path):
    """Opens stores by name. Each must verify at the end."""
    opened = {}

    def open_store(name, **options):
        if name in opened:
            opened[name].close()
        opened[name] = stack.enter_context(worlddb.open(tmp_path / name, sync=False, **{"embedder": None} | options))
        return opened[name]

    with ExitStack() as stack:
        yield open_store
        assert [db.verify().problems for db in opened.values()] == [[]] * len(opened)
