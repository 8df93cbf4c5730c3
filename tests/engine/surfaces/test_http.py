"""`worlddb serve`: its JSON routes, its tokens, its bounds, and a load with a kill."""

import json
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import worlddb
from servers import command, send, serving
from stores import in_threads, wait_until
from worlddb import limits, requests
from worlddb.models.batching import Batcher
from worlddb.remote import client
from worlddb.surfaces.http.tokens import issue_token
from worlddb_ledger.log.moments import Moment
from worlddb_ledger.log.values import Value

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving("serve", tmp_path_factory.mktemp("open") / "store.wdb") as server:
        yield server.url


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    file = tmp_path_factory.mktemp("guarded") / "tokens.jsonl"
    made = {"root": ["--write"], "acme": ["--world", "acme", "--write"], "reader": ["--world", "acme"]}
    tokens = {name: command("token", file, *flags)["token"] for name, flags in made.items()}
    with serving("serve", file.with_name("store.wdb"), "--tokens", file) as server:
        server.tokens, server.file = tokens, file
        yield server


def test_the_json_routes_filter_order_and_amend(url):
    rows = [
        {"content": day, "at": f"2026-06-{day}", "speaker": who} for day, who in (("09", "A"), ("08", "B"), ("07", "C"))
    ]
    first = send(url, "/v1/add", {"world": "days", "items": rows, "session": "s"})[1]["ids"][0]
    asked = {"world": "days", "since": "2026-06", "until": "2026-07", "speaker": ["A", "B"], "session": "s"}
    assert [node["text"] for node in send(url, "/v1/list", asked | {"order_by": "at"})[1]["nodes"]] == ["08", "09"]
    assert [int(send(url, "/v1/count", asked | more)[1]) for more in ({}, {"role": "user"})] == [2, 0]
    new = send(url, "/v1/amend", {"world": "days", "id": first, "metadata": {"n": 2**63 + 1}})[1]["ids"][0]
    assert send(url, "/v1/get", {"world": "days", "id": first})[1]["status"] == "AMENDED"
    assert [node["id"] for node in send(url, "/v1/list", asked | {"where": {"n": {"$gt": 2**63}}})[1]["nodes"]] == [new]


def test_the_json_routes_take_and_show_both_times(url):
    status, receipt = send(url, "/v1/add", {"world": "nia", "items": "Joined the choir", "at": "2022-09-04"})
    _, node = send(url, "/v1/get", {"world": "nia", "id": receipt["ids"][0]})
    assert (status, node["at"], node["recorded_at"]) == (200, "2022-09-04T00:00:00Z", receipt["recorded_at"])
    assert send(url, "/v1/list", {"world": "nia", "valid_at": "2022-01"}) == (200, {"nodes": [], "cursor": None})
    assert send(url, "/v1/recall", {"world": "nia", "question": "Which choir?"})[1]["status"] == "SUPPORTED"
    assert (
        send(url, "/v1/store/search_many", {"searches": [{"world": "nia", "query": "choir"}]})[1][0][0]["id"]
        == node["id"]
    )
    for body, cause in (({"query": "a", "wher": {}}, "wher"), ({"query": "a", "where": {"a": {"$near": 1}}}, "near")):
        status, error = send(url, "/v1/search", body)
        assert (status, error["error"], cause in error["message"]) == (400, "InvalidInput", True)
    assert send(url, "/v1/get", {"id": "0" * 64})[0] == 404


def test_a_wrong_route_or_method_gets_an_error_like_any_other(url):
    assert send(url, "/v1/serch", {}) == (
        404,
        {"error": "NotFound", "message": "There is no route POST /v1/serch. See /docs."},
    )
    status, error = send(url, "/v1/search")
    assert (status, error["error"]) == (405, "InvalidInput")


def test_an_empty_body_erases_nothing(url):
    send(url, "/v1/add", {"world": "kept", "items": "a"})
    assert (send(url, "/v1/erase_all", {})[0], send(url, "/v1/count", {"world": "kept"})[1]) == (400, "1")


def test_a_worlds_hash_has_a_route(url):
    send(url, "/v1/add", {"world": "hashed", "items": "a"})
    with worlddb.connect(url) as db:
        assert db.world("hashed").hash in send(url, "/v1/hash", {"world": "hashed"})[1]


def test_an_idempotency_key_stores_a_write_once(url):
    replies = [send(url, "/v1/add", {"world": "once", "items": "a"}, idempotency_key=key)[1] for key in "xxy"]
    assert replies[0] == replies[1] != replies[2] and send(url, "/v1/count", {"world": "once"})[1] == "2"


def test_health_metrics_and_a_page_that_fetches_nothing(url):
    send(url, "/v1/search", {"query": "a"})
    assert send(url, "/health") == (200, {"status": "ok"})
    assert 'worlddb_calls_total{call="/v1/search",status="200"}' in send(url, "/metrics")[1]
    page = send(url, "/docs")[1]
    assert "POST /v1/recall" in page and "url(" not in page and "@import" not in page
    assert not [tag for tag in re.findall("<[^>]*>", page) if "//" in tag or tag.startswith("<script")]


def test_a_page_from_elsewhere_cannot_use_it_and_a_large_body_is_refused_unread(url):
    body = {"world": "foreign", "items": "a"}
    assert send(url, "/v1/add", body, origin="http://other.example")[0] == 403
    assert send(url, "/v1/add", body, origin="null")[0] == 403
    assert send(url, "/v1/add", body, host="other.example", origin="http://other.example")[0] == 403
    assert send(url, "/v1/add", body, content_type="text/plain")[0] == 415
    assert send(url, "/v1/add", b"", content_length=str(limits.SERVER_BODY_BYTES + 1))[0] == 413
    assert send(url, "/v1/count", {"world": "foreign"}, origin=url)[1] == "0"


def test_any_other_address_needs_tokens(path):
    assert "--tokens" in command("serve", path, "--host", "0.0.0.0")["message"] and not path.exists()


@pytest.mark.parametrize(
    "request_",
    [
        requests.Add(("raw",), [requests.Event("a")], {"default": np.float32([[np.nan, 1]])}),
        requests.Add(("raw", ""), [requests.Event("a")]),
        requests.Add(("raw",), [requests.Event("a", at=Moment(2**62))]),
        requests.Add(("raw",), [requests.Event("a", metadata={"a": b"bytes"})]),
        requests.AssertFacts(("raw",), [requests.Claim("a", "b", Value("date", "soon"))]),
        requests.Search(requests.Filter(("raw",)), ["a"], None, k=10**9),
    ],
)
def test_a_client_that_skips_its_checks_gains_nothing(url, request_):
    with worlddb.connect(url) as db, pytest.raises(worlddb.InvalidInput):
        db._executor.run(request_)


def test_a_token_reaches_nothing_outside_its_world(guarded, tmp_path):
    root, acme = (worlddb.connect(guarded.url, token=guarded.tokens[name]) for name in ("root", "acme"))
    (secret,), (own, near) = root.world("acmeco").add("secret").ids, acme.world("acme/a").add(["own", "near"]).ids
    (far,) = acme.world("acme/b").add("far").ids
    root.world("").link(own, "refers_to", secret)
    world = acme.world("acme/a")
    world.link(own, "refers_to", far)
    for call in (
        lambda: acme.world("acmeco").count(),
        lambda: acme.world("").search("secret"),
        lambda: acme.search_many([{"world": "acme", "query": "a"}, {"world": "acmeco", "query": "secret"}]),
        lambda: acme.world("").hash,
        acme.world("acmeco").facts,
        acme.world("").profile,
        lambda: acme.world("acmeco").changes_since("2020"),
        lambda: list(acme.changes()),
        acme.stats,
        acme.verify,
        acme.optimize,
    ):
        with pytest.raises(worlddb.Rejected, match="reaches only"):
            call()
    for call in (
        lambda: world.get(secret),
        lambda: acme.prove(secret),
        lambda: world.link(near, "refers_to", secret),
        lambda: world.link(acme.world("acme/a"), "contains", acme.world("acmeco")),
        lambda: world.erase([secret]),
    ):
        with pytest.raises(worlddb.NotFound):
            call()
    with pytest.raises(worlddb.Rejected), acme.transaction() as tx:
        tx.world("acmeco").add("planted")
    assert [node.text for node in world.query(own).traverse("refers_to", leave_scope=True).run().nodes] == [
        "own",
        "far",
    ]
    assert worlddb.check_proof(acme.prove(own), acme.head())
    with pytest.raises(worlddb.InvalidInput, match="over HTTP"):
        root.backup(tmp_path / "copy")
    root.close(), acme.close()


def test_tokens_are_needed_can_be_read_only_and_can_be_revoked(guarded):
    url, file = guarded.url, guarded.file
    with worlddb.connect(url, token=guarded.tokens["reader"]) as db, pytest.raises(worlddb.Rejected, match="only read"):
        db.world("acme").add("a")
    with pytest.raises(worlddb.Rejected, match="missing or unknown"):
        worlddb.connect(url, token="wrong")
    bearer, before = f"Bearer {guarded.tokens['acme']}", file.read_text()
    assert [send(url, "/metrics")[0], send(url, "/metrics", authorization=bearer)[0], send(url, "/health")[0]] == [
        401,
        403,
        200,
    ]
    late = "Bearer " + command("token", file, "--world", "late")["token"]
    assert send(url, "/v1/count", {"world": "late"}, authorization=late)[0] == 200
    file.write_text(before)
    wait_until(lambda: send(url, "/v1/count", {"world": "late"}, authorization=late)[0] == 401)
    assert not any(token in before for token in guarded.tokens.values())


def test_it_shuts_down_cleanly_and_a_client_then_says_so(path):
    with serving("serve", path) as server, worlddb.connect(server.url) as db, worlddb.open(path, shared=True) as local:
        db.world("a").add("kept")
        assert local.world("a").count() == 1
        server.terminate()
        assert server.wait() == 0
    assert (path / "index/MANIFEST").exists() and not (path / "server/socket").exists()
    with pytest.raises(worlddb.Unavailable, match="worlddb serve is running"):
        worlddb.connect(server.url)


def test_jobs_that_arrive_together_are_one_batch_and_a_bad_one_fails_alone():
    batches, arrived = [], threading.Semaphore(0)

    def run(jobs):
        while not batches and len(gatherer._waiting) + len(jobs) < 8:
            arrived.acquire(timeout=0.01)
        batches.append(len(jobs))
        return [1 / job for job in jobs]

    def ask(number):
        try:
            return gatherer(number - 7)
        except ZeroDivisionError:
            return None

    gatherer = Batcher(run, 1)
    assert in_threads(8, ask) == [1 / (number - 7) for number in range(7)] + [None]
    assert batches[:2] == [1, 7]


def test_schemathesis_finds_no_server_error_and_no_reply_outside_its_schema(tmp_path, monkeypatch):
    # Or `reembed` would ask the hub for whatever name was made up.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Or it would find its own token in a reply, and revoke it.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path = "/v1/store/revoke_token"\nphases.fuzzing.extra-data-sources.responses = false'
    )
    bearer = "Bearer " + issue_token(tmp_path / "tokens", "", True)
    with serving("serve", tmp_path / "store.wdb", "--tokens", tmp_path / "tokens") as server:
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = ["--checks", checks, "--max-examples", "5", "--seed", "1", "--header", f"Authorization: {bearer}"]
        options += ["--phases", "fuzzing", "--generation-database", "none", "--suppress-health-check", "all"]
        tool = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options]
        run = subprocess.run(tool, cwd=tmp_path, capture_output=True, text=True)
        routes = len(send(server.url, "/openapi.json")[1]["paths"])
        assert run.returncode == 0 and routes >= 60 and f"Tested: {routes}\n" in run.stdout, run.stdout[-6000:]
        report = send(server.url, "/v1/store/verify", {}, authorization=bearer)[1]
        assert report == {"ok": True, "problems": [], "notes": []}


def test_a_load_with_a_kill_loses_and_doubles_nothing():
    tool = Path(__file__).parents[3] / "tools/server_load.py"
    flags = ["--clients", "8", "--tenants", "40", "--seconds", "2", "--only", "kill"]
    report = json.loads(subprocess.run([sys.executable, tool, *flags], check=True, stdout=subprocess.PIPE).stdout)
    assert report["acknowledged"] > 0 and (report["lost"], report["doubled"], report["foreign"]) == (0, 0, 0)


def test_only_a_token_for_the_whole_store_defines_a_space(guarded):
    with (
        worlddb.connect(guarded.url, token=guarded.tokens["root"]) as root,
        worlddb.connect(guarded.url, token=guarded.tokens["acme"]) as acme,
    ):
        world, (old,) = acme.world("acme"), acme.world("acme").add("plain").ids
        root.define_space("loose")
        for name in ("pose", "loose"):
            with pytest.raises(worlddb.Rejected, match="whole store"):
                world.add("here", vectors={name: [1, 2]})
            with pytest.raises(worlddb.Rejected, match="whole store"):
                world.amend(old, vector={name: [1, 2]})
        with pytest.raises(worlddb.Rejected, match="reaches only"):
            acme.define_space("pose")
        root.define_space("pose", metric="l2", dimensions=2)
        (new,) = world.add("here", vectors={"pose": [0.1, 2]}).ids
        assert world.get(new, vectors=True).vectors["pose"].tobytes() == np.float32([0.1, 2]).tobytes()
        assert world.recall("here", vector=[0, 0], space="pose").evidence[0].id == new
        assert root.stats().spaces["pose"] == worlddb.SpaceStats(1, 2, "l2", "float32")


def test_the_json_routes_take_spaces(url):
    assert send(url, "/v1/store/define_space", {"name": "pose", "metric": "l2"})[0] == 200
    (first,) = send(url, "/v1/add", {"world": "poses", "items": [None], "vectors": {"pose": [[3, 4]]}})[1]["ids"]
    assert send(url, "/v1/search", {"world": "poses", "vector": [0, 0], "space": "pose"})[1][0]["score"] == -5
    assert send(url, "/v1/get", {"world": "poses", "id": first, "vectors": True})[1]["vectors"] == {"pose": [3, 4]}


def test_a_proxy_in_the_environment_is_not_used(url, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        proxy.close()
        with worlddb.connect(url) as db:
            assert db.world("direct").add("a").ids


def test_a_write_that_reached_no_server_is_known_not_to_be_stored(path, monkeypatch):
    monkeypatch.setattr(client, "RETRY_S", 0.05)
    with serving("serve", path) as server:
        db = worlddb.connect(server.url)
    with db, pytest.raises(worlddb.Unavailable, match="does not answer"):
        db.world("a").add("a")
