"""Tenants and tokens: their limits, their deletion, and their way to a standby."""

import asyncio
import json
import socket
import threading
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

import worlddb
from servers import command, send, serving
from stores import files_holding, in_threads, wait_until
from worlddb import limits, requests
from worlddb.index import project
from worlddb.remote import client
from worlddb.remote.gateway import Gateway, writing_as
from worlddb.surfaces.http import routes
from worlddb.surfaces.http.admission import Admission, Refused
from worlddb.surfaces.http.tokens import TokensFile, issue_token
from worlddb.upkeep.tenants import deleting, rows
from worlddb.upkeep.tenants.messages import DeleteTenant

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    secret = command("create-token", folder / "store", "operator", "--root", "--write")["secret"]
    (folder / "tokens").touch()
    with (
        serving("serve", folder / "store", "--tokens", folder / "tokens") as process,
        worlddb.connect(process.url, token=secret) as process.root,
    ):
        process.store, process.file, process.secret = folder / "store", folder / "tokens", secret
        yield process


def tenant_of(server, name, **bounds):
    server.root.create_tenant(name, **bounds)
    return server.root.create_token("app", tenant=name, write=True).secret


def noise(size):
    """Text that is stored in a little over so many bytes."""
    return np.random.default_rng(size).bytes(size).hex()


def status(server, token, world=""):
    return send(server.url, "/v1/count", {"world": world}, authorization=f"Bearer {token}")[0]


def begin_call(server, token, route, body):
    """A call that has been let in, and waits for its body."""
    connection, data = HTTPConnection(urlsplit(server.url).netloc, timeout=30), json.dumps(body).encode()
    connection.putrequest("POST", route)
    for header in ("Authorization", f"Bearer {token}"), ("Content-Type", "application/json"):
        connection.putheader(*header)
    connection.putheader("Content-Length", len(data))
    connection.endheaders()

    def finish():
        with closing(connection):
            connection.send(data)
            response = connection.getresponse()
            return response.status, response.getheader("Retry-After"), json.loads(response.read())

    return finish


def access_of(db, secret):
    (gateway := Gateway(db._executor, batches=False)).tenancy.begin(None)
    return gateway.tenancy.table.tokens[rows.digest(secret)]


def test_a_tenant_is_listed_suspended_and_sees_only_its_own_usage(server):
    token, _ = tenant_of(server, "acme"), tenant_of(server, "other")
    with worlddb.connect(server.url, token=token) as db:
        db.world("acme/nia").add(["a", "b"])
        own = db.tenant("acme")
        assert (own.memories, own.calls, own.refusals, own.max_bytes, own.state) == (2, 3, 0, None, "active")
        for call in (
            lambda: db.tenant("other"),
            db.tenants,
            lambda: db.tokens(tenant="acme"),
            lambda: db.limit_tenant("acme", reset=True),
            lambda: db.create_token("mine", tenant="acme"),
            lambda: db.delete_tenant("acme"),
        ):
            with pytest.raises(worlddb.Rejected, match="reaches only"):
                call()
        assert "no --world" in command("delete-tenant", server.store, "acme", "--world", "nia")["message"]
        assert command("suspend-tenant", server.store, "acme")["state"] == "suspended"
        with pytest.raises(worlddb.Rejected, match="suspended"):
            db.world("acme").count()
        reply = send(server.url, "/v1/store/resume_tenant", {"name": "acme"}, authorization=f"Bearer {server.secret}")
        assert (reply[1]["refusals"], db.world("acme").count()) == (1, 2)
    assert {"acme", "other"} <= {each.name for each in server.root.tenants()}


def test_tokens_have_names_expire_and_are_revoked(server):
    root = server.root
    root.create_tenant("keys")
    brief = root.create_token("brief", tenant="keys", expires_in=timedelta(microseconds=1))
    inner = root.create_token("inner", tenant="keys", inside="nia", expires_in=timedelta(1))
    filed = issue_token(server.file, "keys", False, "filed")
    asked = (brief.secret, "keys"), (inner.secret, "keys/nia"), (inner.secret, "keys"), (filed, "keys")
    assert [status(server, *each) for each in asked] == [401, 200, 403, 200]
    listed = root.tokens(tenant="keys")
    assert [(each.name, each.secret) for each in listed] == [("brief", None), ("filed", None), ("inner", None)]
    for each in listed:
        root.revoke_token(each.id)
    # So that the file is read again.
    assert status(server, issue_token(server.file, "keys", False), "keys") == 200
    assert [status(server, *each) for each in asked] == [401] * 4
    assert not files_holding(server.store, inner.secret.encode())
    with pytest.raises(worlddb.NotFound, match="not the secret"):
        root.revoke_token(inner.secret)
    with pytest.raises(worlddb.InvalidInput, match="either a tenant"):
        root.create_token("vague")


def test_nothing_old_reaches_a_new_tenant_of_the_same_name(server):
    root, old, filed = server.root, tenant_of(server, "again"), issue_token(server.file, "again", True)
    add = {"world": "again", "items": "first"}
    assert send(server.url, "/v1/add", add, authorization=f"Bearer {filed}", idempotency_key="k")[0] == 200
    bodies = {"/v1/add": add, "/v1/search": {"world": "again", "query": "first"}}
    late = [begin_call(server, old, route, body) for route, body in bodies.items()]
    wait_until(lambda: root.tenant("again").calls == 3)
    assert root.delete_tenant("again") == 1
    new = tenant_of(server, "again")
    assert [finish()[0] for finish in late] == [403, 403]
    assert [status(server, each, "again") for each in (old, filed, new)] == [401, 401, 200]
    assert root.tenant("again").memories == 0
    send(server.url, "/v1/add", add, authorization=f"Bearer {new}", idempotency_key="k")
    assert root.tenant("again").memories == 1


def test_the_operator_is_told_of_a_line_that_a_deletion_has_made_void(db, tmp_path, caplog):
    db.create_tenant("acme")
    db.delete_tenant("acme")
    undated = rows.digest("by hand").hex()
    (file := tmp_path / "tokens").write_text(json.dumps({"sha256": undated, "world": "acme", "write": True}))
    dated = issue_token(file, "acme", True)
    (tenancy := Gateway(db._executor, batches=False).tenancy).begin(TokensFile(file).listed)
    assert list(tenancy.table.tokens) == [rows.digest(dated)]
    (warning,) = caplog.messages
    assert undated[:16] in warning and "created_at" in warning and "acme" not in warning


def test_a_token_that_expires_in_mid_call_neither_reads_nor_commits(db):
    db.create_tenant("acme")
    access = access_of(db, db.create_token("app", tenant="acme", write=True, expires_in=timedelta(1)).secret)
    gateway, count = Gateway(db._executor, batches=False), requests.Count(requests.Filter(("acme",)))
    assert gateway.run(count, access) == 0
    with writing_as(access), pytest.raises(worlddb.Rejected, match="expired"), db.transaction() as tx:
        tx.world("acme").add("late")
        access.grant.expires_us = 1
    with pytest.raises(worlddb.Rejected, match="expired"):
        gateway.run(count, access)
    assert db.world().count() == 0


def test_a_body_that_pauses_is_refused_and_gives_back_its_place_and_its_bytes(db, monkeypatch):
    db.create_tenant("acme")
    secret, gateway = db.create_token("app", tenant="acme").secret, Gateway(db._executor, batches=False)
    app = routes.Routes(gateway.run, Admission(gateway.tenancy))
    app.add_json("/v1/count", lambda *_: b"0")
    headers = [(b"content-type", b"application/json"), (b"authorization", f"Bearer {secret}".encode())]
    parts, replies = [{"type": "http.request", "body": b"{", "more_body": True}], []

    async def receive():
        return parts.pop() if parts else await asyncio.Event().wait()

    async def reply(message):
        replies.append(message)

    monkeypatch.setattr(routes, "IDLE_S", 0.01)
    scope = {"type": "http", "method": "POST", "path": "/v1/count", "headers": headers}
    asyncio.run(asyncio.wait_for(app(scope, receive, reply), 30))
    assert replies[0]["status"] == 400 and b"The body paused" in replies[1]["body"]
    account = gateway.tenancy.table.tokens[rows.digest(secret)].account
    assert (account.calls, account.under_way, account.body_bytes, app.calls) == (1, 0, 0, 0)


def test_a_write_that_is_past_every_other_check_cannot_commit_after_a_deletion(db):
    db.create_tenant("acme")
    access = access_of(db, db.create_token("app", tenant="acme", write=True).secret)
    db.delete_tenant("acme")
    db.create_tenant("acme")
    with writing_as(access), pytest.raises(worlddb.Rejected, match="revoked"):
        db.world("acme").add("late")
    assert db.world().count() == 0


def test_a_deletion_that_was_cut_short_is_finished_and_leaves_no_name(path, tmp_path):
    unseen = issue_token(tmp_path / "tokens", "zqtenant", True)
    with worlddb.open(path, embedder=None) as db:
        for name in ("zqtenant", "zqempty"):
            db.create_tenant(name)
            db.create_token("zqtoken", tenant=name, inside="zqinner")
        db.world("zqtenant/a").add([f"zqsaid {n}" for n in range(600)], session="s")
        db.world("zqtenant").assert_fact("Nia", "lives_in", "zqplace")
        db.world("kept").add("stays")
    assert files_holding(path, b"zqtoken")
    with worlddb.open(path) as db:
        db._executor.use(deleting.shut_out, DeleteTenant("zqtenant"))
        with pytest.raises(worlddb.Rejected, match="being deleted"):
            db.create_token("back", tenant="zqtenant")
    with serving("serve", path, "--tokens", tmp_path / "tokens") as server, worlddb.open(path, shared=True) as db:
        wait_until(lambda: len(db.tenants()) == 1)
        assert db.delete_tenant("zqempty") == 0
        assert status(server, unseen, "zqtenant") == 401
        assert (db.tenants(), db.tokens(), db.world().count(), db.verify().problems) == ([], [], 1, [])
        assert status(server, issue_token(tmp_path / "tokens", "zqtenant", True), "zqtenant") == 200
        db.delete_tenant("zqtenant")
    for text in ("zqtenant", "zqempty", "zqtoken", "zqinner", "zqsaid", "zqplace"):
        assert not files_holding(path, text.encode())


def test_past_its_rate_a_tenant_is_told_to_wait_and_connect_does(server, monkeypatch):
    token, other = tenant_of(server, "hasty", calls_per_second=1), tenant_of(server, "calm")
    with worlddb.connect(server.url, token=token) as db:
        code, wait, reply = begin_call(server, token, "/v1/count", {"world": "hasty"})()
        assert (code, wait, "1 calls a second" in reply["message"]) == (429, "1", True)
        assert status(server, other, "calm") == 200
        assert db.world("hasty").add("a").ids
        assert server.root.tenant("hasty").refusals <= 2
        monkeypatch.setattr(client, "RETRY_S", 0.5)
        with pytest.raises(worlddb.Unavailable, match=r"still refuses.*a second"):
            db.world("hasty").add("b")
    assert server.root.tenant("hasty").memories == 1


def test_calls_under_way_are_limited_and_one_that_is_dropped_frees_its_place(server):
    token = tenant_of(server, "wide", concurrent_calls=1)
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as held:
        headers = f"Host: a\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: 9"
        held.sendall(f"POST /v1/count HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
        wait_until(lambda: server.root.tenant("wide").calls == 1)
        assert begin_call(server, token, "/v1/count", {"world": "wide"})()[:2] == (429, "1")
    wait_until(lambda: status(server, token, "wide") == 200)


def test_one_tenant_cannot_hold_all_the_open_transactions(server):
    tokens = tenant_of(server, "holder"), tenant_of(server, "beside")
    with worlddb.connect(server.url, token=tokens[0]) as db, worlddb.connect(server.url, token=tokens[1]) as other:
        for _ in range(limits.TENANT_TRANSACTIONS):
            db.transaction().__enter__().world("holder").add("a")
        with pytest.raises(worlddb.Unavailable, match="This tenant holds too much"), db.transaction() as tx:
            tx.world("holder").add("a")
        with other.transaction() as tx:
            tx.world("beside").add("a")


def test_no_way_of_writing_passes_the_limit_on_bytes_and_erasing_is_never_blocked(server, db):
    token, large = tenant_of(server, "full", max_bytes=5000), noise(4000)
    db.world("robot").add(large)
    with worlddb.connect(server.url, token=token) as remote:
        world = remote.world("full")

        def add(_):
            try:
                return world.add(noise(850)).ids
            except worlddb.Rejected:
                return []

        def in_a_transaction():
            with remote.transaction() as tx:
                tx.world("full").add(large)

        ids = [each for stored in in_threads(8, add) for each in stored]
        assert len(ids) == 5 and remote.tenant("full").refusals == 3
        for write in (
            lambda: world.put("name", large),
            lambda: world.assert_fact("Nia", "wrote", large),
            lambda: world.amend(ids[0], large),
            lambda: world.add("a", vectors=np.ones((1, 384))),
            lambda: db.world("robot").sync_to(world),
            in_a_transaction,
        ):
            with pytest.raises(worlddb.Rejected, match="limit of 5,000"):
                write()
        whole = {"writes": [{"write": "add", "items": large}]}
        assert send(server.url, "/v1/transaction", whole, authorization=f"Bearer {token}")[0] == 409
        assert server.root.limit_tenant("full", max_bytes=10).max_bytes == 10
        world.retain(timedelta(9))
        with remote.transaction() as tx:
            tx.world("full").erase(ids[:1])
            tx.world("full").add("smaller")
        world.sync_to(db.world("copy"))
        assert db.world("copy").count() == 5
        world.erase_all()
        assert remote.tenant("full").stored_bytes == 0


def test_an_import_is_held_to_the_limit_on_bytes_and_an_export_is_not(server, db, tmp_path):
    db.world("a").add(noise(4000))
    db.world("a").export(tmp_path / "export.jsonl")
    bearer = f"Bearer {tenant_of(server, 'small', max_bytes=1000)}"
    data, kind = (tmp_path / "export.jsonl").read_bytes(), "application/octet-stream"
    code, reply = send(server.url, "/v1/import", data, authorization=bearer, content_type=kind)
    assert (code, "limit of 1,000" in reply["message"], server.root.tenant("small").memories) == (409, True, 0)
    server.root.world("small").add(noise(4000))
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        connection.request("POST", "/v1/export", "{}", {"Authorization": bearer, "Content-Type": "application/json"})
        assert noise(4000).encode() in connection.getresponse().read()


def test_the_bytes_that_are_kept_up_are_those_that_a_new_count_finds(path):
    draw, ids = np.random.default_rng(0), []
    with worlddb.open(path, embedder=None) as db:
        db.create_tenant("acme")
        for step in range(30):
            ids += db.world(f"acme/{step % 3}").add(["x" * draw.integers(1, 99)], vectors=draw.random((1, 8))).ids
            if step % 4 == 3:
                db.world("acme").erase([ids.pop(draw.integers(len(ids)))])
            kept = db.tenant("acme")
    with worlddb.open(path, read_only=True) as db:
        assert db.tenant("acme") == kept and kept.memories == len(ids) and kept.stored_bytes > 32 * len(ids)


def test_a_standby_has_its_primarys_tokens_and_keeps_them_once_promoted(tmp_path):
    file, second = tmp_path / "tokens", tmp_path / "second"
    secret, before = issue_token(file, "", True), file.read_text()
    filed = issue_token(file, "filed", True)
    # It is loopback, under a name that the check of --host does not take for that.
    exposed = "--host", "127.1"
    with (
        serving("serve", tmp_path / "first", "--tokens", file) as primary,
        worlddb.connect(primary.url, token=secret) as primary.root,
        serving("serve", second, "--follow", primary.url, "--follow-token", secret, *exposed) as standby,
    ):
        assert [status(standby, each, "filed") for each in ("", filed)] == [401, 200]
        gone, paused = tenant_of(primary, "zqgone"), tenant_of(primary, "paused")
        primary.root.world("zqgone").add("a")
        wait_until(lambda: status(standby, paused, "paused") == status(standby, gone, "zqgone") == 200)
        file.write_text(before)
        primary.root.suspend_tenant("paused")
        primary.root.delete_tenant("zqgone")
        asked = (filed, "filed"), (gone, "zqgone"), (paused, "paused"), (secret, ""), ("", "")
        wait_until(lambda: [status(standby, *each) for each in asked] == [401, 401, 403, 200, 401])
        with worlddb.connect(standby.url, token=secret) as db:
            wait_until(lambda: db.head() == primary.root.head())
            with pytest.raises(worlddb.InvalidInput, match="is a standby"):
                db.create_tenant("new")
            primary.kill()
            command("promote", second)
            db.resume_tenant("paused")
        assert status(standby, paused, "paused") == 200
    assert not files_holding(second, b"zqgone")
    with serving("serve", second, *exposed) as promoted:
        assert [status(promoted, *each) for each in asked] == [401, 401, 200, 200, 401]


def test_a_store_that_had_only_a_file_of_tokens_is_open_without_it(path, tmp_path):
    issue_token(tmp_path / "tokens", "acme", True)
    with serving("serve", path, "--tokens", tmp_path / "tokens") as server:
        assert status(server, "") == 401
    assert "create-token" in command("serve", path, "--host", "127.1", "--port", 0)["message"]
    with serving("serve", path) as server, worlddb.open(path, shared=True) as db:
        assert status(server, "") == 200
        db.revoke_token(db.create_token("operator", root=True).id)
        assert status(server, "") == 401


def test_a_long_text_is_indexed_by_its_writer_and_not_by_the_next_reader(db):
    db.world("a").add("word " * 10_000)
    assert db._executor.use(lambda store, _: store.index.view.tip.tx, None) == db.head().tx


def test_a_read_does_not_wait_while_a_long_text_is_indexed_though_others_write(db, monkeypatch):
    world, project_nodes = db.world("a"), project.project_nodes
    indexing, released = threading.Event(), threading.Event()

    def held(reader, worlds, first, nodes, contents):
        if any(len(each.text) > 1000 for each in contents):
            indexing.set()
            released.wait(20)
            released.set()
        return project_nodes(reader, worlds, first, nodes, contents)

    world.count()
    for _ in range(8):
        world.add("before")
    monkeypatch.setattr(project, "project_nodes", held)
    writers = [threading.Thread(target=db.world("b").add, args=(text,)) for text in ("word " * 10_000, "after")]
    writers[0].start()
    assert indexing.wait(20)
    writers[1].start()
    wait_until(lambda: db._executor.use(lambda store, _: store.ledger.durable.tx, None) == 10)
    writers[1].join(0.1)
    assert (world.count(), released.is_set()) == (8, False)
    released.set()
    for writer in writers:
        writer.join()
    assert db.world("b").count() == 2


def test_one_tenant_cannot_fill_the_room_for_bodies(db):
    db.create_tenant("acme")
    access, admission = access_of(db, db.create_token("app", tenant="acme").secret), Admission()
    admission.hold(access, limits.TENANT_BODY_BYTES)
    with pytest.raises(Refused) as refusal:
        admission.hold(access, 1)
    admission.hold(access, -2)
    admission.hold(access, 1)
    assert refusal.value.status == 429
