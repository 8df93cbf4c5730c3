"""Backups by the command, through a server, and in a real S3 server. Also `reembed` over HTTP."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest

import worlddb
from servers import command, send, serving
from worlddb import Backups
from worlddb.models.files import DEFAULT_MODEL
from worlddb.surfaces.http.tokens import issue_token
from worlddb.upkeep.backups import making
from worlddb.upkeep.backups.places import open_place

pytestmark = pytest.mark.long

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """SeaweedFS on loopback, with the bucket "vault". The environment names it and has its key."""
    if not (weed := shutil.which(os.environ.get("WORLDDB_TEST_WEED", "weed"))):
        assert "WORLDDB_TEST_WEED" not in os.environ, "WORLDDB_TEST_WEED names no program."
        pytest.skip("It needs SeaweedFS: put weed on the PATH, or name it in WORLDDB_TEST_WEED.")
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in _PORTS}
    (folder := tmp_path / "weed").mkdir()
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.telemetry.url=", "-dir=."]
    flags += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3", "-filer.localSocket=filer"]
    flags += ["-master.volumeSizeLimitMB=64", "-volume.max=16", "-master.electionTimeout=200ms"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    settings = {"ENDPOINT_URL": url, "ALLOW_HTTP": "true", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "secret"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    # One volume is enough. The server still stalls one early write for about 15 seconds.
    monkeypatch.setenv("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
    deadline = time.monotonic() + 120

    def wait_for(call):
        while True:
            with suppress(httpx.TransportError, worlddb.Unavailable):
                return call()
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.1)

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(lambda: httpx.get(url))
            httpx.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/vault/").raise_for_status()
            wait_for(lambda: open_place("s3://vault").put("ready/yet", b"?"))
            yield "s3://vault/nightly"
        finally:
            server.kill()
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()


def test_backups_in_s3(s3, db, path, tmp_path, monkeypatch):
    world, place = db.world("a"), open_place(s3)
    monkeypatch.setattr(making, "PIECE_BYTES", 64 << 10)
    ids = world.add([f"note {n}" for n in range(300)], vectors=np.random.default_rng(0).normal(size=(300, 512))).ids
    first = db.backup(to=s3)
    before = place.sizes("pieces")
    world.erase(ids[0])
    db.backup(to=s3)
    second = command("backups", s3)[-1]
    assert 0 < second["sent_bytes"] < second["size_bytes"] / 4
    assert Backups(s3).restore(tmp_path / "first", "1").head == first
    assert len(Backups(s3).drop(keep=1)) == 1
    after = place.sizes("pieces")
    assert before.keys() - after.keys() and sum(after.values()) == second["size_bytes"]
    assert Backups(s3).restore(tmp_path / "second").head == db.head()
    with worlddb.open(tmp_path / "second") as restored:
        assert restored.world("a").count() == 299
    # What keeps a drop and a backup apart.
    assert (place.put_new("x/y", b""), place.put_new("x/y", b"late"), place.get("x/y")) == (True, False, b"")
    assert place.get("x/z") is None and Backups("s3://vault/night").list() == []
    with pytest.raises(worlddb.Unavailable, match="bucket exists"):
        Backups("s3://absent").list()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(worlddb.Unavailable, match="AWS_SECRET_ACCESS_KEY") as refusal:
        db.backup(to=s3)
    assert "mistyped" not in str(refusal.value)


def test_the_commands(db, path, tmp_path):
    place = tmp_path / "backups"
    db.world("a").add("one")
    db.backup(to=place)
    db.world("a").add("two")
    made = command("backup", path, "--to", place)
    old, new = Backups(place).list()
    assert new.name == made["name"] and made == command("restore", place, tmp_path / "restored")
    assert command("drop-backups", place, "--keep", 1) == {"dropped": [old.name]}


def test_only_the_root_token_backs_up_and_reembeds_and_names_no_place(path, tmp_path):
    place, file, mine = tmp_path / "backups", tmp_path / "tokens", tmp_path / "mine"
    reaches = {"root": ("", True), "reader": ("", False), "acme": ("acme", True)}
    tokens = {name: issue_token(file, *reach) for name, reach in reaches.items()}
    mine.mkdir()
    with (
        serving("serve", path, "--tokens", file, "--backup-to", place) as server,
        worlddb.connect(server.url, token=tokens["root"]) as root,
    ):

        def ask(route, body, token="root"):
            return send(server.url, f"/v1/store/{route}", body, authorization=f"Bearer {tokens[token]}")

        root.world("acme").add("The kiln is fired on Mondays.")
        for token in ("reader", "acme"):
            assert ask("backup", {}, token)[0] == ask("reembed", {"embedder": DEFAULT_MODEL}, token)[0] == 403
        for name in ("to", "path", "place"):
            assert ask("backup", {name: str(mine)})[0] == 400
        for model in (str(mine), "/no/such/folder", "../model", "model", f"torch:{mine}"):
            status, reply = ask("reembed", {"embedder": model})
            assert status == 400 and "over HTTP" in reply["message"]
        for call in (lambda: root.backup(to=mine), lambda: root.reembed(mine), lambda: root.consolidate(embedder=mine)):
            with pytest.raises(worlddb.InvalidInput, match="over HTTP"):
                call()
        assert not place.exists() and not list(mine.iterdir())
        assert ask("backup", {})[0] == ask("reembed", {"embedder": DEFAULT_MODEL})[0] == 200
        assert root.stats().embedder == DEFAULT_MODEL
        head = root.backup(keep=1)
        with serving(
            "serve",
            tmp_path / "standby",
            *("--follow", server.url, "--follow-token", tokens["reader"]),
            *("--backup-to", place, "--embedder", DEFAULT_MODEL),
        ) as standby:
            assert send(standby.url, "/v1/store/backup", {})[0] == 401
            assert send(standby.url, "/v1/store/backup", {}, authorization=f"Bearer {tokens['root']}")[0] == 200
    from_owner, from_standby = Backups(place).list()
    assert from_owner.head == Backups(place).restore(tmp_path / "restored").head == head
    assert from_standby.sent_bytes < from_standby.size_bytes
    with worlddb.open(tmp_path / "restored") as restored:
        assert restored.world("acme").search("pottery oven", lanes=["vectors"])
