"""Several processes on one store: following it, and sharing its server."""

import fcntl
import os
import signal
import socket
import stat
import struct
import subprocess
import sys
import time

import pytest

import worlddb
from servers import command
from stores import HashedWords, in_threads, run_python
from worlddb.remote import client, local_socket

pytestmark = pytest.mark.long

WRITER = """
import sys, worlddb
with worlddb.open(sys.argv[1], embedder=None, shared=True) as db:
    for n in range(25):
        db.world("a").add("note")
"""
NEWS = """
import sys, worlddb
with worlddb.open(sys.argv[1], shared=sys.argv[2] == "shared") as db:
    with db.transaction() as tx:
        said = tx.world("a").add("Orla sold the kayak yesterday.", at="2024-03-01")
        tx.world("a").assert_fact("Orla", "sold", "kayak", sources=said.ids)
"""


def server_of(path):
    with socket.socket(socket.AF_UNIX) as connection, local_socket.socket_name(path) as name:
        connection.connect(name)
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def is_free(path):
    with (path / "LOCK").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


@pytest.mark.parametrize("way", ["read_only", "shared"])
def test_another_processs_commit_is_found_in_every_lane_without_reopening(path, way):
    with worlddb.open(path) as db:
        db.world("a").add("Something earlier.")
    with worlddb.open(path, **{way: True}) as db:
        world = db.world("a")
        assert world.search("kayak", lanes=["words"]) == []
        run_python(NEWS, path, way)
        asked = {
            "words": "kayak",
            "vectors": "a boat",
            "entities": "Orla",
            "state": "Orla sold?",
            "dates": "29 February 2024",
        }
        assert all("kayak" in world.search(query, lanes=[lane])[0].text for lane, query in asked.items())


def test_processes_that_race_to_start_it_share_one_server_on_a_long_path(tmp_path):
    path = tmp_path / ("deep" * 40) / "store.wdb"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    with worlddb.open(path, shared=True) as db:
        assert db.world("a").count() == 100
        modes = [stat.S_IMODE((path / name).stat().st_mode) for name in ("server", "server/socket")]
        assert modes == [0o700, 0o600]


@pytest.mark.skipif(sys.platform != "linux", reason="it asks Linux for the server's process")
def test_writes_survive_the_servers_death_and_none_is_doubled(path):
    with worlddb.open(path, embedder=None, shared=True) as db:

        def work(number):
            for count in range(40):
                if (number, count) in ((0, 10), (0, 30)):
                    os.kill(server_of(path), signal.SIGKILL)
                db.world("a").add(f"{number} {count}")

        in_threads(6, work)
        texts = [node.text for node in db.world("a").list(limit=1000).nodes]
        assert len(texts) == len(set(texts)) == 240
        with pytest.raises(worlddb.Unavailable, match="Nothing of it is stored"), db.transaction() as tx:
            tx.world("a").add("Lost with the server.")
            os.kill(server_of(path), signal.SIGKILL)
        assert db.world("a").count() == 240


def test_a_reply_that_is_lost_is_asked_for_again_and_nothing_is_written_twice(path, monkeypatch):
    exchange, sent = local_socket.Frames.exchange, set()

    def lossy(frames, call):
        reply = exchange(frames, call)
        if call not in sent:
            sent.add(call)
            raise ConnectionResetError
        return reply

    with worlddb.open(path, embedder=None, shared=True) as db:
        monkeypatch.setattr(local_socket.Frames, "exchange", lossy)
        world = db.world("a")
        (new,) = world.amend(world.add("old").ids[0], "new").ids
        with db.transaction() as tx:
            promised = tx.world("a").add("one").ids + tx.world("a").put("name", 2).ids
        assert ([node.id for node in world.list().nodes], db.head().tx) == ([new, *promised], 3)

        def never(frames, call):
            exchange(frames, call)
            raise ConnectionResetError

        monkeypatch.setattr(local_socket.Frames, "exchange", never)
        monkeypatch.setattr(client, "RETRY_S", 0.1)
        with pytest.raises(worlddb.OutcomeUnknown):
            world.add("unsure")
        with pytest.raises(worlddb.Unavailable):
            world.count()


def test_it_leaves_when_idle_or_when_the_store_is_wanted(path, monkeypatch):
    monkeypatch.setenv("WORLDDB_IDLE_SECONDS", "0.3")
    with worlddb.open(path, embedder=None, shared=True) as db:
        time.sleep(0.6)
        assert not is_free(path)
        with pytest.raises(worlddb.StoreLocked, match="shared=True"):
            worlddb.open(path)
    deadline = time.monotonic() + 60
    while not is_free(path):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    monkeypatch.setenv("WORLDDB_IDLE_SECONDS", "600")
    with worlddb.open(path, embedder=None, shared=True) as db:
        db.world("a").add("kept")
    with worlddb.open(path) as db:
        assert db.world("a").count() == 1
        with pytest.raises(worlddb.StoreLocked):
            worlddb.open(path, shared=True)


def test_the_command_uses_the_server_that_is_running(path, tmp_path):
    with worlddb.open(path, embedder=None, shared=True) as db:
        (id,) = command("add", path, "From the command.", "--world", "a")["ids"]
        assert db.world("a").get(id).text == command("search", path, "command")[0]["text"]
        assert command("export", path, tmp_path / "all.jsonl") == {"exported": 1}
        assert command("consolidate", path)["summaries"] == 1


def test_a_forked_worker_can_use_a_shared_handle(path):
    script = """
import os, sys, worlddb
db = worlddb.open(sys.argv[1], embedder=None, shared=True)
for child in range(3):
    if not os.fork():
        [db.world("a").add("note") for _ in range(10)]
        os._exit(0)
assert [os.wait()[1] for _ in range(3)] == [0] * 3 and db.world("a").count() == 30
"""
    run_python(script, path)
    with worlddb.open(path) as db:
        assert db.world("a").count() == 30


def test_code_cannot_go_through_the_server_and_its_errors_at_the_start_come_back(path, tmp_path):
    for code in ({"embedder": HashedWords()}, {"clock": time.time}, {"extractor": print}):
        with pytest.raises(worlddb.InvalidInput, match="cannot be an object"):
            worlddb.open(path, shared=True, **code)
    (tmp_path / "a file").touch()
    with pytest.raises(worlddb.InvalidInput, match="not a WorldDB store"):
        worlddb.open(tmp_path, shared=True)
    with worlddb.open(path, embedder=None, shared=True) as db:
        with pytest.raises(worlddb.InvalidInput, match="embeds with None"):
            worlddb.open(path, embedder="some/model", shared=True)
        world = db.world("a")
        for call in (
            lambda: world.recall("a", count_tokens=len),
            lambda: world.register_edge_type("own", worlddb.EdgeType()),
            lambda: db.reembed(HashedWords()),
        ):
            with pytest.raises(worlddb.InvalidInput, match="server"):
                call()
