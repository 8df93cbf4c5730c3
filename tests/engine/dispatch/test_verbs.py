"""Every surface follows the table of verbs, and refuses what it lacks."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import worlddb
from servers import command, send, serving
from worlddb import requests
from worlddb.dispatch.verbs import VERBS
from worlddb.remote.access import Access, Forbidden, allowed
from worlddb.surfaces.mcp import tools
from worlddb.surfaces.mcp.server import make_server

ROOT = Path(__file__).parents[3]
MODULE = """
from msgspec import Struct

from worlddb.read.select.listing import count
from worlddb.requests import Count, Filter, Path, Request
from worlddb.core.snapshot import Snapshot


class Weigh(Request, frozen=True):
    world: Path
    grams: int


class Weight(Struct, frozen=True):
    grams: int


def weigh(snapshot: Snapshot, request: Weigh) -> Weight:
    return Weight(request.grams * count(snapshot, Count(Filter(request.world))))
"""
ROW = """
from worlddb.inputs.values import as_count
from worlddb.read import weighing

_TABLE = [
    Verb(weighing.Weigh, weighing.weigh, Effect.READ, "weigh", checks={"grams": as_count}),"""
METHOD = '''
    def weigh(self, *, grams: int = 1) -> Weight:
        """Return what the memories weigh."""
        return self._run(Weigh(self._path, grams))

    def _search('''
CLIENT = """
import asyncio, sys, worlddb

with worlddb.connect(sys.argv[1], token=sys.argv[2]) as db:
    print(asyncio.run(worlddb.AsyncDatabase(db).world("acme").weigh(grams=4)))
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the engine with the verb `weigh` added in three files, which new processes import."""
    package = tmp_path / "engine/worlddb"
    shutil.copytree(ROOT / "engine/worlddb", package)
    (package / "read/weighing.py").write_text(MODULE)
    edit(package / "dispatch/verbs.py", "\n_TABLE = [", ROW)
    edit(package / "api/world.py", "\n    def _search(", METHOD)
    edit(package / "api/world.py", "\n\nclass ", "\nfrom worlddb.read.weighing import Weigh, Weight\n\nclass ")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    return package


@pytest.mark.long
def test_a_verb_in_three_files_reaches_every_surface(package, tmp_path, path):
    for name in ("tools/write_reference.py", "docs/api.md", "docs/cli.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    assert python(tmp_path / "tools/write_reference.py").stderr == ""
    assert "| `weigh STORE` | `--grams` |" in (tmp_path / "docs/cli.md").read_text(encoding="utf-8")
    with worlddb.open(path, embedder=None) as db:
        db.world("acme").add(["a", "b"])
    assert command("weigh", path, "--grams", 3) == {"grams": 6}
    token = command("token", tmp_path / "tokens", "--world", "acme")["token"]
    with serving("serve", path, "--tokens", tmp_path / "tokens") as server:
        own, other = (
            send(server.url, "/v1/weigh", {"world": world, "grams": 5}, authorization=f"Bearer {token}")
            for world in ("acme", "other")
        )
        assert (own, other[0]) == ((200, {"grams": 10}), 403)
        assert python("-c", CLIENT, server.url, token).stdout == "Weight(grams=8)\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("dispatch/verbs.py", '"weigh", ', "", "World.weigh has no verb"),
        ("dispatch/verbs.py", '"grams": as_count', "", "Nothing checks Weigh.grams"),
        ("api/world.py", "grams: int", "grams: complex", "JSON has no <class 'complex'> for the argument 'grams'"),
        ("read/weighing.py", "world: Path", "world: list[Path]", "no token could be checked against"),
    ],
)
def test_what_the_table_does_not_cover_fails_at_import(package, file, old, new, message):
    edit(package / file, old, new)
    assert message in python("-c", "import worlddb.remote.gateway, worlddb.surfaces.http.verbs").stderr


def test_a_request_with_no_row_is_refused(db):
    class Stray(requests.Request, frozen=True):
        pass

    for run in (db._executor.run, db._executor.batch().add, lambda request: allowed(request, Access())):
        with pytest.raises(worlddb.InvalidInput, match="no verb for a Stray"):
            run(Stray())


def test_every_request_has_a_row():
    kinds = {kind for kind in requests.Request.__subclasses__() if kind.__module__.startswith("worlddb.")}
    assert kinds == VERBS.keys()


def test_a_token_that_reads_can_send_only_reads():
    def is_refused(kind):
        blank = kind(*[None] * len(kind.__struct_fields__))
        try:
            allowed(blank, Access(can_write=False, is_local=True))
        except Forbidden:
            return True
        return False

    refused = {kind for kind in VERBS if is_refused(kind)}
    assert {kind for kind, verb in VERBS.items() if verb.commits} < refused
    assert {requests.Optimize, requests.Restore, requests.DefineSpace, requests.Consolidate} < refused
    assert not refused & {requests.Ask, requests.Verify, requests.Export}


def test_a_tool_that_says_it_reads_cannot_write(db, monkeypatch):
    def memory_peek(world: worlddb.World) -> int:
        return world.add("written").tx

    monkeypatch.setattr(tools, "TOOLS", {memory_peek: requests.Get})
    with pytest.raises(Exception, match="can only read"):
        asyncio.run(make_server(lambda: db, ()).call_tool("memory_peek", {}))
    assert db.head().tx == 0


def test_importing_the_library_loads_no_http_client():
    assert python("-c", "import sys, worlddb; print('httpx' in sys.modules)").stdout == "False\n"
