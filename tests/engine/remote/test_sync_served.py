"""`sync_to` and `worlddb sync` with a real server, its tokens, and a link that is cut."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import worlddb
from servers import COMMAND, link_to, serving
from stores import every_node, texts
from worlddb.remote import client
from worlddb.surfaces.http.tokens import issue_token
from worlddb.upkeep.syncing import messages
from worlddb_ledger import Body, Content

pytestmark = pytest.mark.long

TOOL = Path(__file__).parents[3] / "tools" / "crash_sync.py"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    reaches = {"root": ("", True), "acme": ("acme", True), "reader": ("acme", False)}
    tokens = {name: issue_token(folder / "tokens", *reach) for name, reach in reaches.items()}
    with serving("serve", folder / "hub.wdb", "--tokens", folder / "tokens") as process:
        process.tokens = tokens
        yield process


@pytest.fixture
def root(server):
    with worlddb.connect(server.url, token=server.tokens["root"]) as db:
        yield db
        assert db.verify().problems == []


@pytest.fixture
def acme(server):
    with worlddb.connect(server.url, token=server.tokens["acme"]) as db:
        yield db


def test_it_goes_on_after_the_link_is_cut_in_a_call_or_in_its_reply(server, root, db, monkeypatch):
    monkeypatch.setattr(client, "RETRY_S", 0)
    monkeypatch.setattr(messages, "PARCEL_LINES", (20, 100))
    rover, rows = db.world("rover"), np.random.default_rng(0).normal(size=(300, 256))
    for first in range(0, 300, 10):
        rover.add([f"frame {first + n}" for n in range(10)], vectors={"image": rows[first : first + 10]})
    counts = []
    with link_to(server.url) as link, worlddb.connect(link.url, token=server.tokens["root"]) as hub:
        for way, size in [("up", 100_000), ("down", 1500), ("up", 100_000)]:
            link.left[way] = size
            with pytest.raises(worlddb.Unavailable):
                rover.sync_to(hub.world("cut"))
            link.left[way] = 10**9
            counts.append(root.world("cut").count())
        rover.sync_to(hub.world("cut"))
        sent, link.sent = link.sent, 0
        rover.sync_to(hub.world("whole"))
    assert 0 < counts[0] < counts[1] < counts[2] < 300
    assert sent < 1.3 * link.sent
    assert [node.id for node in every_node(root.world("cut"))] == [node.id for node in every_node(rover)]
    assert root.world("cut").search(vector=rows[299], space="image", k=1)[0].text == "frame 299"


def test_a_token_syncs_only_with_its_own_world(server, root, acme, db):
    rover = db.world("rover")
    rover.add("Seen.")
    root.world("rival").add("Secret.")
    for path in ("", "rival"):
        with pytest.raises(worlddb.Rejected, match="reaches only"):
            rover.sync_to(acme.world(path))
        with pytest.raises(worlddb.Rejected, match="reaches only"):
            acme.world(path).sync_to(rover)
    assert rover.sync_to(acme.world("acme/one")).added == 1
    with worlddb.connect(server.url, token=server.tokens["reader"]) as reader:
        acme.world("acme/one").add("Noted.")
        assert reader.world("acme/one").sync_to(rover).added == 1
        with pytest.raises(worlddb.Rejected, match="only read"):
            rover.sync_to(reader.world("acme/two"))
    rover.add("Heard.", vectors={"sound": [[1, 2]]})
    with pytest.raises(worlddb.Rejected, match="define_space"):
        rover.sync_to(acme.world("acme/one"))
    root.define_space("sound", dimensions=2)
    assert rover.sync_to(acme.world("acme/one")).added == 1


def test_what_is_done_to_a_copy_does_not_reach_another_tenants_original(root, acme, db):
    rival, rover = root.world("neighbour"), db.world("rover")
    first, second = rival.add(["one", "two"]).ids
    rival.sync_to(rover)
    rover.link(first, "supersedes", second), rover.retract(second), rover.erase(first)
    before = rival.hash
    rover.sync_to(acme.world("acme/copy"))
    assert rival.hash == before


def remade(node, **fields):
    content = Content(**node["content"] | fields)
    node.update(id=Body.of(content, bytes.fromhex(node["nonce"])).id.hex(), content=node["content"] | fields)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda line: line["node"]["content"].update(text="other"), "does not match its id"),
        (lambda line: remade(line["node"], speaker="x" * 2000), "limit"),
        (lambda line: remade(line["node"], metadata={"a": "x" * 70_000}), "limit"),
        (lambda line: remade(line["node"], type="world"), "does not fit the kind"),
        (lambda line: line["node"].update(kind="retention"), "does not travel"),
        (lambda line: line["node"].update(vectors={"image": "AAAA"}), "space"),
        (lambda line: line.update(world=["a"] * 300), "limit"),
        (lambda line: line.update(line="other"), "cannot be stored"),
    ],
)
def test_a_parcel_that_fails_a_check_stores_nothing(root, acme, db, spoil, cause):
    db.world("rover").add(["good", "bad"])

    def run(request):
        if isinstance(request, messages.Receive):
            spoil((contents := json.loads(request.parcel.contents))["lines"][-1])
            request = replace(request, parcel=replace(request.parcel, contents=json.dumps(contents).encode()))
        return acme.world("")._run(request)

    head = root.head()
    with pytest.raises(worlddb.InvalidInput, match=cause):
        db.world("rover").sync_to(worlddb.World(run, ("acme", "spoilt")))
    assert root.head() == head


def test_a_tie_of_two_events_is_refused(root, acme, db):
    one, other = db.world("rover").add(["one", "other"]).ids

    def run(request):
        if isinstance(request, messages.Receive):
            contents = json.loads(request.parcel.contents)
            contents["lines"].append({"line": "tie", "source": one, "target": other})
            request = replace(request, parcel=replace(request.parcel, contents=json.dumps(contents).encode()))
        return acme.world("")._run(request)

    head = root.head()
    with pytest.raises(worlddb.InvalidInput, match="not of two facts"):
        db.world("rover").sync_to(worlddb.World(run, ("acme", "tied")))
    assert root.head() == head


def test_the_command_pushes_from_an_open_store_and_pulls_into_a_new_one(server, db, path, tmp_path):
    def sync(*arguments):
        command, token = [*COMMAND, "sync", *map(str, arguments)], {"WORLDDB_TOKEN": server.tokens["acme"]}
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | token).stdout

    db.world("rover").add(["one", "two"])
    assert "Added 2 nodes" in sync(path, server.url, "--world", "rover", "--to", "acme/cli")
    assert (
        json.loads(sync(server.url, tmp_path / "new", "--world", "acme/cli", "--embedder", "none", "--json"))["added"]
        == 2
    )
    with worlddb.open(tmp_path / "new") as pulled:
        assert texts(every_node(pulled.world("acme/cli"))) == ["one", "two"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("flags", [[], ["--drop-parcels"]], ids=["whole", "control"])
def test_kills_on_either_side_lose_nothing_and_the_tool_would_notice(tmp_path, flags):
    command = [sys.executable, TOOL, "--crashes", "3" if flags else "6", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == bool(flags), done.stdout + done.stderr
    assert re.search("the hub lacks" if flags else r"hub killed [1-9].*robot killed [1-9]", done.stdout + done.stderr)
