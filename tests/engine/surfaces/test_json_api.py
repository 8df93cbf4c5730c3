"""What a client that speaks JSON can do: queries, transactions, changes, streams, and a client that is generated."""

import asyncio
import base64
import importlib
import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema_rs
import numpy as np
import pytest

import worlddb
from servers import send, serving
from worlddb import limits
from worlddb.remote.access import Access
from worlddb.remote.gateway import Gateway
from worlddb.surfaces.http import streams
from worlddb.surfaces.http.admission import Admission
from worlddb.surfaces.http.routes import Caller, Routes, as_json
from worlddb.surfaces.http.searches import PATH, answer_together
from worlddb.surfaces.http.tokens import issue_token
from worlddb.surfaces.http.verbs import ROUTES

pytestmark = pytest.mark.long

BYTES = "application/octet-stream"
TENANTS = "own full vectors graph books twice moved cut small ahead victim thief client"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("json")
    file, scratch = folder / "tokens.jsonl", folder / "scratch"
    tokens = {name: issue_token(file, name, True) for name in ("", *TENANTS.split())}
    tokens["reader"] = issue_token(file, "own", False)
    scratch.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(scratch))
        with serving("serve", folder / "store.wdb", "--tokens", file) as process:
            patch.undo()
            process.tokens, process.scratch, process.described = tokens, scratch, send(process.url, "/openapi.json")[1]
            yield process


def post(server, tenant, route, body, **headers):
    return send(server.url, f"/v1/{route}", body, authorization=f"Bearer {server.tokens[tenant]}", **headers)


def ask(server, tenant, route, /, **body):
    """Every reply must fit its schema."""
    status, reply = post(server, tenant, route, body)
    assert status == 200, reply
    reply = json.loads(reply) if isinstance(reply, str) else reply
    schema = server.described["paths"][f"/v1/{route}"]["post"]["responses"]["200"]["content"]["application/json"][
        "schema"
    ]
    jsonschema_rs.validate(schema | {"components": server.described["components"]}, reply, validate_formats=True)
    return reply


def refusal(server, tenant, route, **body):
    status, reply = post(server, tenant, route, body)
    return f"{status} {reply['message']}"


def texts(server, tenant, **body):
    return [node["text"] for node in ask(server, tenant, "list", **body)["nodes"]]


def packed(*numbers):
    return base64.b64encode(np.array(numbers, "<f4").tobytes()).decode()


def exported(server, tenant):
    connection = HTTPConnection(urlsplit(server.url).netloc)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {server.tokens[tenant]}"}
    connection.request("POST", "/v1/export", "{}", headers)
    with connection.getresponse() as response:
        data = response.read()
    connection.close()
    assert (response.status, int(response.headers["Content-Length"])) == (200, len(data))
    return data


def export_of(folder, write, **options):
    with worlddb.open(folder / "source.wdb", embedder=None, **options) as db:
        write(db.world("source"))
        db.world("source").export(folder / "source.jsonl")
    return (folder / "source.jsonl").read_bytes()


def test_the_world_defaults_to_the_tokens_own_but_not_for_erase_all(server):
    ask(server, "own", "add", items="mine")
    assert texts(server, "", world="own") == texts(server, "reader") == texts(server, "own", world=None) == ["mine"]
    assert ask(server, "own", "search", query="mine")[0]["world"] == "own"
    assert ask(server, "own", "store/search_many", searches=[{"query": "mine"}])[0][0]["world"] == "own"
    assert refusal(server, "own", "count", world="").startswith("403")
    assert "required field `world`" in refusal(server, "own", "erase_all")
    assert refusal(server, "own", "erase_all", world=None).startswith("400")
    assert "required field `world`" in refusal(server, "own", "transaction", writes=[{"write": "erase_all"}])
    assert texts(server, "own") == ["mine"]


def test_replies_that_are_full_fit_their_schemas(server):
    """Random bodies mostly get errors and empty lists."""
    first = ask(server, "", "store/head")
    told = {"items": "Nia Obi moved", "at": "2022-09-04T10:00+05:30", "session": "s", "vectors": [[1, 2]]}
    (event,) = ask(server, "full", "add", **told)["ids"]
    lena, _ = (ask(server, "full", "entity", name=name) for name in ("Lena Hart", "Lena Hartt"))
    rows = [
        {"subject": "Nia", "predicate": "has", "value": value, "sources": [event]} for value in (lena, 1.5, 2, True)
    ]
    ask(server, "full", "assert_facts", rows=rows)
    ask(server, "full", "put", name="plan", value=[None])
    ask(server, "full", "add", world="full/inner", items="a", vectors=[[2, 1]])
    with worlddb.connect(server.url, token=server.tokens["full"]) as db:
        db.world("full").assert_facts(rows[0] | {"value": day} for day in (date(2020, 1, 1), datetime.now(UTC)))
    for route, body in {
        "state": {"subject": "Nia", "predicate": "has"},
        "history": {"subject": "Nia", "predicate": "has"},
        "identity": {"entity": "Nia"},
        "versions": {"name": "plan"},
        "changes_since": {"since": "2020"},
        "recall": {"question": "Nia moved", "proofs": True},
        "search_worlds": {"vector": [1, 1]},
        "store/prove": {"id": event},
        "store/prove_consistency": {"earlier": first},
        **{route: {} for route in ("facts", "profile", "merges", "worlds", "hash", "query")},
    }.items():
        assert ask(server, "full", route, **body), route
    for route in ("stats", "verify", "consolidate", "changes"):
        assert ask(server, "", f"store/{route}")
    for path, operations in server.described["paths"].items():
        for operation in operations.values():
            assert all(each["schema"] for each in operation["responses"]["200"]["content"].values()), path


def test_a_vector_as_base64_is_the_same_as_its_numbers(server):
    first, second = ask(server, "vectors", "add", items=["a", "b"], vectors=[packed(0.1, 1), [1, 0.3]])["ids"]
    assert ask(server, "vectors", "get", id=first, vectors=True)["vectors"]["default"] == pytest.approx([0.1, 1], 0.01)
    hits = ask(server, "vectors", "search", vector=[0.9, 0.2])
    assert [hit["id"] for hit in hits] == [second, first]
    assert ask(server, "vectors", "search", vector=packed(0.9, 0.2)) == hits
    assert ask(server, "vectors", "search_many", vectors=[packed(0.9, 0.2)]) == [hits]
    assert ask(server, "vectors", "store/search_many", searches=[{"vector": packed(0.9, 0.2)}]) == [hits]
    (amended,) = ask(server, "vectors", "amend", id=first, vector={"default": packed(0.9, 0.2)})["ids"]
    assert ask(server, "vectors", "query", vector=packed(0.9, 0.2), k=1)["nodes"][0]["id"] == amended
    for vector, cause in (("AAAA", "3 bytes"), ("", "0 bytes"), ("!", "base64"), (packed(np.nan, 1), "NaN")):
        assert cause in (said := refusal(server, "vectors", "search", vector=vector)) and said.startswith("400")
    assert "one length" in refusal(server, "vectors", "add", items=["a", "b"], vectors=[packed(1), packed(1, 2)])


def test_a_search_in_a_batch_gets_what_it_gets_alone(path):
    acme, other = Access(("acme",)), Access(("other",))
    asked = [
        (acme, {"vector": packed(1, 0)}),
        (other, {"vector": packed(1, 0)}),
        (other, {"vector": [0, 1]}),
        (other, {"vector": [0, 1], "world": "acme"}),
        (other, {"vector": packed(np.inf, 1)}),
        (other, {}),
        (acme, {"vector": [0, 1], "k": 0}),
        (acme, {"vector": [0, 1], "k": 0}),
        (acme, {"vector": [0, 1], "k": 1}),
        (acme, {"vector": [0, 1], "where": {"n": 1}}),
        (acme, {"vector": [0, 1], "where": {"n": True}}),
        (acme, {"query": "b"}),
    ]
    calls, (route,) = [(json.dumps(body).encode(), who) for who, body in asked], [r for r in ROUTES if r.path == PATH]
    with worlddb.open(path, embedder=None) as db:
        for name in ("acme", "other"):
            items = [{"content": text, "metadata": {"n": n}} for text, n in (("a", 1), ("b", True))]
            db.world(name).add(items, vectors=np.eye(2))
        gateway = Gateway(db._executor)
        for (body, access), answer in zip(calls, answer_together(gateway, route, calls), strict=True):
            try:
                alone = route.answer(Caller(gateway.run, access, b""), body)
            except worlddb.Error as error:
                alone = as_json(error)
            assert answer is None if body == b"{}" else answer[0] == alone, body


def test_a_query_gives_what_the_library_gives(server):
    with worlddb.connect(server.url, token=server.tokens["graph"]) as db:
        world = db.world("graph")
        ids = world.add([{"content": text, "metadata": {"n": n}} for n, text in enumerate("abcd")]).ids
        world.link_many([(source, "refers_to", target) for source, target in pairwise(ids)])
        wanted = world.query(ids[0]).traverse("refers_to", depth=2).filter(where={"n": {"$gt": 0}}).run()
    steps = [{"step": "traverse", "types": ["refers_to"], "depth": 2}, {"step": "filter", "where": {"n": {"$gt": 0}}}]
    found = ask(server, "graph", "query", ids=ids[0], steps=steps)
    assert [node["text"] for node in found["nodes"]] == [node.text for node in wanted.nodes] == ["b", "c"]
    assert found["edges"] == [list(edge) for edge in wanted.edges] != []
    assert ask(server, "graph", "query", ids=ids[0], steps=steps, max_nodes=1)["truncated"]
    assert refusal(server, "graph", "query", steps=[*steps, {"step": "limit", "count": 0}]).startswith("400 Step 2:")
    assert "steps[0].step" in refusal(server, "graph", "query", steps=[{"step": "run"}])
    assert refusal(server, "own", "query", world="graph").startswith("403")


def test_a_transaction_cites_earlier_writes_and_is_all_or_nothing(server):
    lena = {"id": "$1", "name": "Lena", "kind": None}
    writes = [
        {"write": "add", "items": ["$0", "Lena wrote it"]},
        {"write": "entity", "name": "Lena"},
        {"write": "assert_fact", "subject": lena, "predicate": "wrote", "value": "$0", "sources": ["$0"]},
        {"write": "link_many", "triples": [["$0.1", "refers_to", "$0.0"]]},
        {"write": "add", "world": "books/inner", "items": "inside"},
    ]
    for last, cause in (
        ({"write": "retire", "id": "$0"}, "400 Write 5: $0 stands for 2 ids"),
        ({"write": "retire", "id": "$0.2"}, "400 Write 5: $0.2 is past"),
        ({"write": "retire", "id": "$5"}, "400 Write 5: $5 cites no earlier"),
        ({"write": "add", "world": "own", "items": "planted"}, "403 Write 5:"),
        ({"write": "retire", "id": "0" * 64}, "404"),
        ({"write": "count"}, "400"),
    ):
        assert refusal(server, "books", "transaction", writes=[*writes, last]).startswith(cause)
    assert texts(server, "books") == [] and refusal(server, "reader", "transaction", writes=writes).startswith("403")
    receipt = ask(server, "books", "transaction", writes=writes)
    state = ask(server, "books", "state", subject="Lena", predicate="wrote")
    assert state["values"] == ["$0"] and {node["id"] for node in state["evidence"]} >= set(receipt["ids"][:2])
    assert ask(server, "books", "edges", id=receipt["ids"][1]) == [[receipt["ids"][1], "refers_to", receipt["ids"][0]]]
    assert texts(server, "books", known_at=receipt["tx"] - 1) == []
    assert texts(server, "books", world="books/inner") == ["inside"]


def test_a_transaction_that_is_sent_again_with_its_key_is_stored_once(server):
    (old,) = ask(server, "twice", "add", items="old")["ids"]
    writes = [{"write": "amend", "id": old, "text": "new"}, {"write": "erase", "ids": ["$0"]}]
    body = {"writes": [*writes, {"write": "add", "items": "once"}]}
    first, second = (post(server, "twice", "transaction", body, idempotency_key="k") for _ in range(2))
    assert first == second and first[0] == 200 and texts(server, "twice") == ["once"]


def test_pages_of_changes_give_what_the_library_gives(server):
    with worlddb.connect(server.url, token=server.tokens[""]) as db:
        since = db.world("log").add("before").tx
        added = [db.world("log").add(text).ids[0] for text in "ab"]
        every = [commit.tx for commit in db.changes()]
    page = ask(server, "", "store/changes", since=since)
    assert [change["id"] for commit in page["commits"] for change in commit["changes"]] == added
    assert ask(server, "", "store/changes", cursor=page["cursor"]) == {"commits": [], "cursor": None}
    later = ask(server, "", "add", world="log", items="c")["tx"]
    assert [commit["tx"] for commit in ask(server, "", "store/changes", cursor=page["cursor"])["commits"]] == [later]
    assert [commit["tx"] for commit in ask(server, "", "store/changes")["commits"]] == [*every, later]
    assert "cursor" in refusal(server, "", "store/changes", cursor="7")
    assert refusal(server, "own", "store/changes").startswith("403")


def test_a_world_goes_in_and_comes_out_whole(server, tmp_path):
    data = export_of(tmp_path, lambda world: world.assert_fact("Nia", "sings", True, sources=world.add("Sang").ids))
    for route, tenant, status in (
        ("import?world=own", "moved", 403),
        ("import", "reader", 403),
        ("import?w=a", "", 400),
    ):
        assert post(server, tenant, route, data, content_type=BYTES)[0] == status
    assert refusal(server, "moved", "export", world="own").startswith("403")
    assert refusal(server, "moved", "export").startswith("404")
    assert [post(server, "moved", "import", data, content_type=BYTES)[1]["added"] for _ in range(2)] == [2, 0]
    (tmp_path / "back.jsonl").write_bytes(exported(server, "moved"))
    with worlddb.open(tmp_path / "back.wdb", embedder=None) as db:
        db.world("back").import_file(tmp_path / "back.jsonl")
        assert [node.id for node in db.world("back").list().nodes] == [
            node["id"] for node in ask(server, "moved", "list")["nodes"]
        ]
        assert db.world("back").state("Nia", "sings").values == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_stream_that_is_cut_short_stores_nothing_and_leaves_nothing(server, tmp_path):
    def wait_for_files(count):
        for _ in range(500):
            opened = (os.path.realpath(each) for each in Path(f"/proc/{server.pid}/fd").iterdir())
            if sum(each.startswith(str(server.scratch)) for each in opened) == count:
                return
            time.sleep(0.02)
        pytest.fail(f"The server never held {count} temporary files.")

    def begin(route, kind, length, body):
        connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
        head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.tokens['cut']}\r\n"
        connection.sendall(f"{head}Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n".encode() + body)
        return connection

    data = export_of(tmp_path, lambda world: [world.add(text) for text in "abc"])
    for part in (b"", data[: len(data) // 2], data[: data.rindex(b"\n", 0, -1)]):
        assert post(server, "cut", "import", part, content_type=BYTES)[0] == 400
    with ExitStack() as uploads:
        for _ in range(limits.TENANT_STREAMS):
            uploads.enter_context(begin("import", BYTES, len(data) + 1, data))
        wait_for_files(limits.TENANT_STREAMS)
        assert refusal(server, "cut", "export").startswith("429")
        assert refusal(server, "", "export", world="cut").startswith("404")
    wait_for_files(0)
    with begin("import", BYTES, 2**40, b"") as connection:
        assert b" 413 " in connection.recv(100)
    assert texts(server, "cut") == []
    # More than the sockets hold.
    ask(server, "cut", "add", items=[{"content": "a", "metadata": {"pad": "-" * 50_000}}] * 300)
    with begin("export", "application/json", 2, b"{}") as connection:
        assert b" 200 " in connection.recv(100)
        wait_for_files(1)
    wait_for_files(0)
    assert not [each for each in server.scratch.rglob("*") if each.is_file()]


def test_a_client_that_goes_silent_loses_its_stream(path, monkeypatch):
    async def call(route, kind, message, statuses):
        messages = [message]

        async def receive():
            return messages.pop() if messages else await asyncio.Event().wait()

        async def send_reply(part):
            statuses.append(part.get("status"))
            if route == "export" and part.get("body"):
                await asyncio.Event().wait()

        headers = [(b"host", b"localhost"), (b"content-type", kind.encode())]
        scope = {"type": "http", "method": "POST", "path": f"/v1/{route}", "headers": headers, "query_string": b""}
        await asyncio.wait_for(routes(scope, receive, send_reply), 30)
        return statuses[0]

    monkeypatch.setattr(streams, "IDLE_S", 0.05)
    with worlddb.open(path, embedder=None) as db:
        db.world().add("a")
        routes = Routes(run := Gateway(db._executor).run, Admission())
        streams.mount(routes, run)
        assert asyncio.run(call("export", "application/json", {"type": "http.request"}, [])) == 200
        assert asyncio.run(call("import", BYTES, {"type": "http.request", "body": b"{", "more_body": True}, [])) == 400


def test_a_limit_on_bytes_holds_for_transactions_and_imports_and_not_for_exports(server, tmp_path):
    ask(server, "small", "add", items="kept")
    assert ask(server, "", "store/limit_tenant", name="small", max_bytes=1)["memories"] == 1
    assert "its limit" in refusal(server, "small", "transaction", writes=[{"write": "add", "items": "more"}])
    data = export_of(tmp_path, lambda world: world.add("more"))
    assert "its limit" in post(server, "small", "import", data, content_type=BYTES)[1]["message"]
    assert b"kept" in exported(server, "small") and texts(server, "small") == ["kept"]


def test_an_import_cannot_move_the_clock_or_define_a_space_for_others(server, tmp_path):
    data = export_of(tmp_path, lambda world: world.add("soon"))
    data = data.replace(b'"recorded_at":"%d' % datetime.now(UTC).year, b'"recorded_at":"9000')
    assert b"9000-" in data and post(server, "ahead", "import", data, content_type=BYTES)[1]["added"] == 1
    recorded_at = datetime.fromisoformat(ask(server, "", "add", world="after", items="a")["recorded_at"])
    assert recorded_at < datetime.now(UTC) + timedelta(1)
    (tmp_path / "other").mkdir()
    data = export_of(tmp_path / "other", lambda world: world.add("posed", vectors={"pose": [1, 2]}))
    assert "whole store" in post(server, "ahead", "import?world=ahead/b", data, content_type=BYTES)[1]["message"]


def test_another_tenants_export_gives_no_hold_on_its_nodes(server):
    (node,) = ask(server, "victim", "add", items="kept")["ids"]
    ask(server, "thief", "add", items="own")
    lines = [json.loads(line) for line in exported(server, "victim").splitlines()]
    ask(server, "thief", "retract", id=ask(server, "thief", "add", items="gone")["ids"][0])
    *_, commit, retraction, _ = map(json.loads, exported(server, "thief").splitlines())
    lines[-1:] = [commit | {"hash": "0" * 64}, retraction | {"node": node}, lines[-1] | {"lines": len(lines)}]
    status, reply = post(server, "thief", "import", "\n".join(map(json.dumps, lines)), content_type=BYTES)
    assert (status, "another world" in reply["message"], texts(server, "victim")) == (409, True, ["kept"])


def test_a_generated_client_comes_with_no_warning_and_works(server, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_text(json.dumps(server.described))
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    tool = [Path(sys.executable).with_name("openapi-python-client"), "generate", "--path", "openapi.json"]
    flags = ["--meta", "none", "--output-path", "generated", "--config", "config.yaml", "--fail-on-warning"]
    run = subprocess.run([*tool, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr, "Warning" in run.stdout) == (0, "", False), run.stdout
    monkeypatch.syspath_prepend(tmp_path)
    generated, models, types = (importlib.import_module(f"generated{name}") for name in ("", ".models", ".types"))

    def call(name, body=None, tenant="client", **more):
        options = {"httpx_args": {"trust_env": False}, "raise_on_unexpected_status": True}
        with generated.AuthenticatedClient(server.url, server.tokens[tenant], **options) as client:
            given = {} if body is None else {"body": body}
            return importlib.import_module(f"generated.api.default.{name}").sync(client=client, **given, **more)

    writes = [
        models.AddWrite(write="add", items="Joined the choir", at="2022-09-04", vectors=[packed(1, 2)]),
        models.AssertFactWrite(
            write="assert_fact", subject="Nia", predicate="since", value="2022-09-04", sources=["$0"]
        ),
        models.PutWrite(write="put", name="plan", value={"songs": 3}),
    ]
    receipt = call("transaction", models.TransactionRequest(writes=writes), idempotency_key="k")
    (hit,) = call("search", models.SearchRequest(vector=packed(1, 2), k=1))
    assert (hit.id, hit.at, hit.recorded_at) == (receipt.ids[0], datetime(2022, 9, 4, tzinfo=UTC), receipt.recorded_at)
    recall = call("recall", models.RecallRequest(question="Which choir?", proofs=True))
    assert recall.status is models.Status.SUPPORTED and recall.proofs[0].id == recall.evidence[0].id
    assert call("state", models.StateRequest(subject="Nia", predicate="since")).values == ["2022-09-04"]
    assert call("get", models.GetRequest(name="plan")).value == {"songs": 3}
    assert len(call("get", models.GetRequest(id=hit.id, vectors=True)).vectors["default"]) == 2
    assert type(call("get", models.GetRequest(id=hit.id))) is models.Node
    graph = call("query", models.QueryRequest(ids=receipt.ids[1], steps=[models.TraverseStep(step="traverse")]))
    assert [receipt.ids[1], "derived_from", hit.id] in graph.edges
    assert len(call("list_", models.ListRequest()).nodes) == call("count", models.CountRequest()) == 4
    assert len(call("hash_", models.HashRequest())) == 64 and call("health").status == "ok"
    assert call("store_stats", models.StoreStatsRequest(), "").spaces["default"].dimensions == 2
    assert call("store_changes", models.StoreChangesRequest(since=receipt.tx - 1), "").commits[0].tx == receipt.tx
    assert call("get", models.GetRequest(id="0" * 64)).error == "NotFound"
    file = call("export", models.ExportRequest())
    assert call("import_", types.File(io.BytesIO(file.payload.read()))).duplicates == 3
