"""Operating `worlddb serve`: TLS, settings, readiness, its log, a bounded stop, and fair turns."""

import asyncio
import json
import logging
import ssl
import subprocess
import sys
import threading
from pathlib import Path
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

import worlddb
from servers import command, send, serving
from stores import in_threads, wait_until
from worlddb.surfaces.http import scheduler
from worlddb.surfaces.http.logs import JsonLines

pytestmark = pytest.mark.long


def test_it_serves_tls_with_settings_from_the_environment_and_logs_json(tmp_path, path, monkeypatch, capfd):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *made], check=True, capture_output=True)
    for name, value in {"SSL_CERTFILE": certificate, "SSL_KEYFILE": key, "LOG_CALLS": 1}.items():
        monkeypatch.setenv(f"WORLDDB_SERVE_{name}", str(value))
    with serving("serve", path) as server:
        with pytest.raises(worlddb.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            worlddb.connect(server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with worlddb.connect(server.url) as db:
            db.world("a").add("zqsecret")
            assert db.world("a").search("zqsecret")
        assert urlopen(f"{server.url}/health", context=ssl.create_default_context()).status == 200
    logged = capfd.readouterr().err
    assert "zqsecret" not in logged
    assert [line["status"] for line in map(json.loads, logged.splitlines()) if line.get("call") == "Add"] == [200]
    certificate.write_text("nothing")
    assert "must be PEM" in command("serve", tmp_path / "other")["message"] and not (tmp_path / "other").exists()


def test_the_log_withholds_what_may_quote_a_memory():
    def line(message, *arguments, error=None):
        record = logging.LogRecord("worlddb", logging.ERROR, "", 0, message, arguments, error)
        return JsonLines().format(record)

    try:
        raise KeyError("zqsecret")
    except KeyError as error:
        lines = [line("Failed.", error=sys.exc_info()), line("Job '%s': %r", "purge", error)]
    lines += [line("%r", "KeyError: zqsecret"), line("Dropped: %r", "zqsecret")]
    assert "zqsecret" not in "".join(lines)
    assert [json.loads(each)["message"] for each in lines[1:]] == [
        "Job 'purge': KeyError",
        "KeyError",
        "Dropped: (withheld)",
    ]
    assert json.loads(lines[0])["error"] == "KeyError" and "test_running.py" in json.loads(lines[0])["at"][0]


def test_a_call_counts_from_its_start_and_cannot_hold_up_the_stop(tmp_path, path, monkeypatch):
    (tmp_path / "stuck.py").write_text("import time\ndef extract(*_):\n    time.sleep(600)\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{':'.join(sys.path)}")
    with serving("serve", path, "--extractor", "python:stuck:extract", "--shutdown-seconds", 1) as server:
        wait_until(lambda: send(server.url, "/ready") == (200, {"status": "ok"}))

        def figures():
            return {each.name: each for each in text_string_to_metric_families(send(server.url, "/metrics")[1])}

        def act(number):
            if number:
                wait_until(lambda: figures()["worlddb_calls_under_way"].samples[0].value == 1)
                assert figures()["worlddb_search_batches"].type == "counter"
                wait_until(lambda: send(server.url, "/v1/count", {})[1] == "1")
                return server.terminate()
            try:
                return send(server.url, "/v1/add", {"items": "Stored before the extractor ran."})[0]
            except OSError:
                return 500

        assert (in_threads(2, act), server.wait(60)) == ([500, None], 1)
    with worlddb.open(path) as db:
        assert db.world().count() == 1


def test_a_tenant_that_floods_gets_no_more_turns_than_another(monkeypatch):
    monkeypatch.setattr(scheduler, "_BRIEF_S", 60.0)
    batches = []

    def work(names):
        batches.append(names)
        return names

    async def flood():
        own = scheduler.FairScheduler()
        calls = [own.run_batched(name, work, name) for name in ["loud"] * 50 + ["quiet"]]
        return await asyncio.gather(*calls)

    assert asyncio.run(flood()) == ["loud"] * 50 + ["quiet"]
    assert batches[0] == ["loud", "quiet"]


def test_slow_calls_hold_up_neither_their_own_tenant_nor_the_threads_of_another():
    release, started = threading.Event(), []

    async def run():
        own = scheduler.FairScheduler()
        await own.run("quiet", lambda: None)
        slow = [own.run("loud", lambda: started.append(1) or release.wait(60)) for _ in range(100)]
        while len(started) < scheduler._THREADS_EACH:
            await asyncio.sleep(0.005)
        assert await own.run("quiet", lambda: "done") == "done"
        assert len(started) == scheduler._THREADS_EACH
        release.set()
        return await asyncio.gather(*slow)

    assert all(asyncio.run(run()))


def test_searches_in_one_batch_get_their_own_hits_and_their_own_errors(path):
    with serving("serve", path) as server:
        for tenant in range(8):
            send(server.url, "/v1/add", {"world": f"t{tenant}", "items": f"note {tenant}", "vectors": [[1, 2]]})

        def ask(number):
            vector = [1, 2, 3] if number % 5 == 0 else [1, 2]
            status, reply = send(server.url, "/v1/search", {"world": f"t{number % 8}", "vector": vector})
            return reply[0]["text"] if status == 200 else status

        assert in_threads(40, ask) == [400 if number % 5 == 0 else f"note {number % 8}" for number in range(40)]


def test_a_thread_that_fails_is_logged_without_its_text():
    program = (
        "import threading; from worlddb.surfaces.http.logs import log_as_json; log_as_json(with_calls=False);"
        "threading.Thread(target=int, args=['zqsecret']).start()"
    )
    logged = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    assert json.loads(logged)["error"] == "ValueError" and "zqsecret" not in logged


def test_the_dockerfile_copies_what_the_packages_link_to():
    root = Path(__file__).resolve().parents[3]
    lines = map(str.split, (root / "deploy/Dockerfile").read_text().splitlines())
    copied = [root / name for line in lines if line[:1] == ["COPY"] for name in line[1:-1]]
    assert all(map(Path.exists, copied))
    targets = [path.resolve() for each in copied for path in each.rglob("*") if path.is_symlink()]
    assert [target for target in targets if not any(map(target.is_relative_to, copied))] == []


def test_a_tenant_that_is_alone_leaves_threads_for_the_next(monkeypatch):
    monkeypatch.setattr(scheduler, "_ALONE_AFTER_S", 0.0)
    release = threading.Event()

    async def run():
        own = scheduler.FairScheduler()
        slow = [own.run("loud", lambda: release.wait(60)) for _ in range(100)]
        await asyncio.sleep(0.01)
        await own.run("quiet", release.set)
        return await asyncio.gather(*slow)

    assert all(asyncio.run(run()))
