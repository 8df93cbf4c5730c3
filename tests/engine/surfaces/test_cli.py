"""The command, on real stores: in this process where that will do, and as its own where it must."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import worlddb
from worlddb.surfaces.cli import app, importing

ROOT = Path(__file__).parents[3]
HISTORY = ROOT / "examples/history.jsonl"
MANUAL = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
COMMAND = [sys.executable, "-m", "worlddb.surfaces.cli"]


def run(*arguments, status=0, input=None):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments, **keywords):
    return json.loads(run(*arguments, "--json", **keywords).stdout)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "s.wdb"
    run("import", path, HISTORY, "--world", "nia", "--embedder", "none")
    return path


def test_recall_cites_the_key_and_a_refusal_exits_0(store):
    assert re.search(r"feb-3 +2025-02-20 12:12\+01:00 .*recorded \d{4}-", run("recall", store, "hazelnuts").stdout)
    assert "INSUFFICIENT_EVIDENCE" in run("recall", store, "What is tungsten?").stdout
    refusal = run_json("recall", store, "What is tungsten?")
    assert (refusal["status"], refusal["reason"], refusal["evidence"]) == ("INSUFFICIENT_EVIDENCE", "NO_EVIDENCE", [])


def test_recall_prints_the_packs_own_text(store):
    arguments = "recall", store, "spare key", "--max-tokens", 200
    assert run_json(*arguments)["text"] in run(*arguments).stdout


def test_facts_profile_and_changes_need_no_question(path):
    run("assert", path, "Al", "lives_in", "Ys", "--valid-from", "2024", "--embedder", "none")
    run("assert", path, "Bo", "plays", "go", "--valid-from", "2020")
    assert re.fullmatch(r"Al  lives_in  Ys  since 2024-01-01 00:00Z  id \w{12}\n", run("facts", path, "Al").stdout)
    first = run_json("facts", path, "--limit", 1)
    assert run_json("facts", path, "--cursor", first["cursor"])["nodes"][0]["fact"]["value"] == "go"
    assert [each["text"] for each in run_json("changes-since", path, "2023")["evidence"]] == ["Al lives in: Ys"]
    assert "Bo plays: go" in run("profile", path, "Bo").stdout
    assert "Al lives in" in run("recall", path, "Tell me about Al", "--explain").stdout


def test_a_second_import_adds_nothing(store):
    again = run_json("import", store, HISTORY, "--world", "nia")
    assert again == {
        "added": 0,
        "duplicates": 24,
        "skipped": 0,
        "reasons": {},
        "bad": [],
        "entities": 0,
        "cut_off": False,
        "superseded": 0,
        "unread": {},
    }


def test_an_amended_memory_is_still_found_when_asked_for(path):
    long = "The kiln is hot. " * 50 + "Mind the door."
    (old,) = run_json("add", path, long, "--embedder", "none", "--type", "note")["ids"]
    run("amend", path, old, "The kiln is cold.")
    assert [len(run_json("search", path, "kiln", *flags)) for flags in ([], ["--include-superseded"])] == [1, 2]
    assert run_json("search", path, "kiln", "--type", "event") == []
    assert long in run("get", path, old[:8]).stdout
    assert long not in run("list", path, "--include-superseded").stdout


def test_amend_keeps_a_values_type_and_takes_the_start_of_an_id(path):
    (age,) = run_json("assert", path, "Al", "age", 36, "--as", "json", "--embedder", "none", "--key", "k")["ids"]
    (boss,) = run_json("assert", path, "Al", "boss", "Bo", "--as", "entity")["ids"]
    assert run_json("get", path, "k", "--key")["id"] == age
    run("amend", path, age[:8], 37)
    assert run_json("state", path, "Al", "age")["values"] == [37]
    assert "Retract the fact" in run("amend", path, boss, "Cy", status=1).stderr
    run("retract", path, boss[:8])
    assert run_json("state", path, "Al", "boss")["values"] == []


def test_a_world_is_never_silently_taken_for_the_whole_store(store, tmp_path):
    for command in (["erase", store, "--all", "--yes"], ["token", tmp_path / "tokens"]):
        assert "--world is empty" in run(*command, "--world", "", status=1).stderr
    assert "worlddb export" in run("backup", store, tmp_path / "copy", "--world", "nia", status=1).stderr
    assert "worlddb token" in run("serve", store, "--world", "nia", status=1).stderr
    assert "whole store" in run("verify", store, "--world", "nia").stderr
    assert (run_json("stats", store)["nodes"], list(tmp_path.iterdir())) == (24, [])


def test_search_takes_the_librarys_arguments(store):
    def keys(*flags):
        return {hit["key"] for hit in run_json("search", store, "spare", "--world", "nia", *flags)}

    assert keys("--lanes", "words", "--exact") == {"jan-3", "jun-4"}
    assert keys("--valid-at", "2025-03-01") == {"jan-3"}
    assert len(keys("-k", 1)) == 1
    assert keys("--known-at", "2001-01-01") == set()


def test_add_keeps_its_flags_and_shows_both_times(tmp_path):
    path = tmp_path / "s.wdb"
    flags = ["--speaker", "Nia", "--role", "user", "--at", "2022-09-04", "--session", "s", "--key", "k", "--type", "n"]
    first = run_json("add", path, "Joined the choir", *flags, "--metadata", '{"floor": 6}', "--embedder", "none")
    assert "Already stored" in run("add", path, "Joined the choir", *flags, "--metadata", '{"floor": 6}').stdout
    run("add", path, "-", "--metadata", '{"floor": 11}', input="From a pipe\n")

    (node,) = run_json("list", path, "--where", '{"floor": {"$gte": 5, "$lte": 8}}')["nodes"]
    assert [node[name] for name in ("speaker", "role", "session", "key", "type")] == ["Nia", "user", "s", "k", "n"]
    assert (node["id"], node["at"]) == (first["ids"][0], "2022-09-04T00:00:00Z")
    assert run_json("list", path, "--known-at", first["tx"])["nodes"] == [node]
    assert run_json("list", path, "--newest-first")["nodes"][0]["text"] == "From a pipe"
    assert re.search(r"(?s)k +2022-09-04 00:00Z.*recorded \d{4}-", run("list", path, "--type", "n").stdout)


def test_reads_take_the_filters_and_amend_takes_metadata(path):
    for day, who in (("09", "A"), ("08", "B"), ("07", "C")):
        run("add", path, f"tea {day}", "--at", f"2026-06-{day}", "--speaker", who, "--embedder", "none")
    listed = run_json("list", path, "--speaker", "A", "--speaker", "B", "--order-by", "at")["nodes"]
    assert [node["text"] for node in listed] == ["tea 08", "tea 09"]
    window = ("--since", "2026-06-08", "--until", "2026-06-09")
    assert [hit["text"] for hit in run_json("search", path, "tea", *window)] == ["tea 08"]
    assert [each["text"] for each in run_json("recall", path, "tea", *window)["evidence"]] == ["tea 08"]
    run("amend", path, listed[0]["id"], "--metadata", '{"n": 1}')
    assert run_json("list", path, *window)["nodes"][0]["metadata"] == {"n": 1}
    assert "amended" in run("get", path, listed[0]["id"]).stdout


def test_list_pages_to_the_end(store):
    first = run_json("list", store, "--limit", 20)
    assert f"--cursor {first['cursor']}" in run("list", store, "--limit", 20).stderr
    rest = run_json("list", store, "--cursor", first["cursor"])
    keys = [json.loads(line)["key"] for line in HISTORY.read_text().splitlines()]
    assert [node["key"] for node in first["nodes"] + rest["nodes"]] == keys
    assert rest["cursor"] is None
    assert len(run_json("list", store, "--world", "nia", "--session", "june")["nodes"]) == 5


def test_stats_counts_the_store_and_the_world(store):
    stats = run_json("stats", store, "--world", "other")
    assert (stats["nodes"], stats["world_nodes"], stats["sessions"]) == (24, 0, 5)
    assert re.search(r"Nodes +24, with 24 in nia", run("stats", store, "--world", "nia").stdout)


@pytest.mark.parametrize("verb", [["search", "x"], ["recall", "x"], ["list"]])
def test_an_empty_world_gets_a_hint(store, verb):
    assert "'nai' is empty" in run(verb[0], store, *verb[1:], "--world", "nai").stderr


def test_reads_work_beside_the_owner_and_writes_are_refused(store):
    with worlddb.open(store):
        found = subprocess.run([*COMMAND, "list", store, "--json"], capture_output=True, check=True)
        refused = subprocess.run([*COMMAND, "add", store, "x", "--json"], capture_output=True)
    assert len(json.loads(found.stdout)["nodes"]) == 24
    assert (refused.returncode, json.loads(refused.stdout)["error"], refused.stderr) == (1, "StoreLocked", b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "x", "--where", "{floor: 5}"], "--where is not valid JSON"),
        (["search", "x", "--where", '{"floor": {"$near": 5}}'], "$near"),
        (["search", "x", "--lanes", "smell"], "smell"),
        (["search", "x", "-k", "0"], "at least 1"),
        (["recall", "x", "--valid-at", "soon"], "not a time"),
        (["list", "--cursor", "nonsense"], "cursor"),
        (["add", "x", "--key", "jan-1", "--world", "nia"], "jan-1"),
        (["add", "x", "--metadata", "[]"], "not an object"),
        (["import", "missing.jsonl"], f"Cannot read {Path.cwd() / 'missing.jsonl'}"),
    ],
)
def test_an_error_is_one_message_and_exits_1(store, arguments, message):
    verb, *rest = arguments
    result = run(verb, store, *rest, status=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr
    assert message in run_json(verb, store, *rest, status=1)["message"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["import", "-"],
        ["add", " "],
        ["add", "x", "--at", "soon"],
        ["add", "x", "--world", "a//b", "--embedder", "none"],
        ["add", "x", "--embedder", "./no/such/folder"],
        ["search", "x"],
        ["stats"],
    ],
)
def test_a_failure_leaves_no_new_store(tmp_path, arguments):
    run(arguments[0], tmp_path / "new.wdb", *arguments[1:], status=1, input='"fine"\n{bad')
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run("add", tmp_path, "x", "--embedder", "none", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_stored_text_is_neither_markup_nor_an_escape(tmp_path):
    path = tmp_path / "s.wdb"
    text = "kiln [/bold] [red]:smile: \x1b[2J \x9b31m \r \u202e"
    names = [part for flag in ("--speaker", "--key", "--session", "--world") for part in (flag, "[/b]\x1b[2J")]
    run("add", path, text, *names, "--metadata", json.dumps({"note": text}), "--embedder", "none")
    outputs = [run(*line).stdout for line in (["list", path], ["search", path, "kiln"], ["recall", path, "kiln"])]
    for output in outputs:
        assert "[/bold] [red]:smile:" in output
    outputs += [run("list", path, "--json").stdout, run("add", path, "other", *names, status=1).stderr]
    assert not re.search("[\x1b\x9b\r\u202e]", "".join(outputs))
    assert run_json("list", path)["nodes"][0]["text"] == text


def test_a_console_that_lacks_a_script_gets_escapes(tmp_path):
    run("add", tmp_path / "s.wdb", "Zoë", "--embedder", "none")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"Zo\xeb" in subprocess.check_output([*COMMAND, "list", tmp_path / "s.wdb"], env=environment)


def test_an_empty_file_gets_a_hint(tmp_path):
    assert "no messages" in run("import", tmp_path / "s.wdb", "-", "--embedder", "none", input="\n").stderr


def test_progress_shows_only_on_a_terminal(tmp_path):
    command = [*COMMAND, "import", tmp_path / "s.wdb", "--embedder", "none", "--json"]
    piped = subprocess.run([*command, "-"], input=HISTORY.read_bytes(), capture_output=True)
    assert (json.loads(piped.stdout)["added"], piped.stderr) == (
        24,
        f"Created a new store at {tmp_path / 's.wdb'}.\n".encode(),
    )

    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*command, HISTORY], stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 65536):
                shown += chunk
        assert json.loads(process.stdout.read())["duplicates"] == 24
    os.close(screen)
    assert b"Checking" in shown
    assert b"Storing" in shown


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_broken_pipe_is_quiet(store, flags):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "list", store, *flags], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == b""


def test_an_interrupt_is_quiet_and_leaves_no_store(tmp_path):
    with subprocess.Popen(
        [*COMMAND, "import", tmp_path / "s.wdb", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A test run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so the write returns only once the command is reading.
        process.stdin.write(b"\n" * 300_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("arguments", [["-c", "import worlddb"], [*COMMAND[1:], "--help"]])
def test_starting_loads_neither_numba_nor_a_model(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    loaded = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "worlddb" in loaded
    assert not loaded & {"numba", "llvmlite", "onnxruntime", "tokenizers", "huggingface_hub"}


def test_version():
    assert run("--version").stdout == f"worlddb {version('worlddb')}\n"


def test_the_demo_shows_a_move_a_late_fact_a_conflict_and_a_refusal():
    allergy, move, before, after, history, conflict, settled, unknown = (
        answer["result"] for answer in run_json("demo")["answers"]
    )
    assert "feb-3" in {item["key"] for item in allergy["evidence"]}
    assert "jun-1" in {item["key"] for item in move["evidence"]}
    assert (before["reason"], after["values"]) == ("NO_EVIDENCE", ["Tarnwick"])
    assert [period["value"] for period in history] == ["Tarnwick", "Ostrel"]
    assert (conflict["reason"], settled["values"]) == ("UNRESOLVED_CONFLICT", ["Tuesday"])
    assert unknown["reason"] == "NO_EVIDENCE"
    shown = run("demo", "--embedder", "none").output
    assert "Lantern Street" in shown and "$ worlddb recall STORE" in shown and "demo.wdb" not in shown


def test_facts_are_stated_read_and_taken_back(tmp_path):
    store = tmp_path / "s.wdb"
    run("define", store, "bay", "--single", "--embedder", "none")
    run("assert", store, "rover-2", "bay", "1", "--as", "json", "--valid-from", "2026-02-01")
    (late,) = run_json("assert", store, "rover-2", "bay", "[b]\x1b[2J", "--valid-from", "2026-02-03")["ids"]
    assert run_json("state", store, "rover-2", "bay", "--valid-at", "2026-02-02")["values"] == [1]
    first, second = run("history", store, "rover-2", "bay").stdout.splitlines()
    assert first.index("█") < second.index("█") and "2026-02-01 to 2026-02-03" in first
    assert second.startswith("[b]\\x1b[2J") and "▶" in second
    (amended,) = run_json("amend", store, late, "B")["ids"]
    assert run("state", store, "rover-2", "bay").stdout.startswith("B")
    run("retire", store, amended, "--at", "2026-02-05")
    assert "NO_EVIDENCE" in run("state", store, "rover-2", "bay").stdout
    run("retract", store, amended)
    assert run_json("state", store, "rover-2", "bay")["values"] == [1]
    assert "no store" in run("retire", tmp_path / "missing", late, status=1).stderr


def test_merges_are_listed_and_decided(tmp_path):
    store = tmp_path / "s.wdb"
    run("assert", store, "Orla Venn", "keeps", "bees", "--embedder", "none")
    run("assert", store, "Orla V.", "keeps", "hens")
    (proposal,) = run_json("merges", store)
    assert proposal["id"] in run("merges", store).stdout
    run("merges", store, "--accept", proposal["id"])
    assert sorted(run_json("state", store, "Orla Venn", "keeps")["values"]) == ["bees", "hens"]
    run("merges", store, "--undo", proposal["id"])
    assert [merge["status"] for merge in run_json("merges", store, "--all")] == ["UNDONE"]


def test_erase_asks_first(tmp_path):
    store = tmp_path / "s.wdb"
    (node,) = run_json("add", store, "secret", "--embedder", "none")["ids"]
    for answer in ("no\n", ""):
        assert "Nothing was erased" in run("erase", store, node, input=answer, status=1).stderr
    assert "ids to erase" in run("erase", store, "--yes", status=1).stderr
    assert run_json("stats", store)["nodes"] == 1
    assert "Erased 1 node" in run("erase", store, node, input="yes\n").stdout
    figures = run_json("stats", store)
    assert (figures["nodes"], figures["erased"], figures["erased_awaiting_optimize"]) == (0, 1, 0)


def test_a_printed_proof_checks_against_the_printed_head_and_another_head_fails_verify(store):
    head = run_json("verify", store)["head"]
    proof = run("prove", store, run_json("list", store)["nodes"][0]["id"]).stdout
    assert worlddb.check_proof(proof, worlddb.Head(**head))
    run("verify", store, "--since", f"{head['tx']}:{head['root']}")
    assert "Damaged" in run("verify", store, "--since", f"{head['tx']}:{'0' * 64}", status=1).stdout


def test_every_command_and_flag_is_in_the_manual():
    sections = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", MANUAL))
    root = get_command(app)
    for name, command in [("Common flags", root), *root.commands.items()]:
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
        section = sections.get(name) or re.search(rf"(?m)^\| `{name}[ `].*", sections["Commands"])[0]
        section += "".join(sections[title] for title in ("Filter flags", "Model flags") if title.lower() in section)
        documented = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", section + sections["Common flags"]))
        assert flags <= documented, name


def test_named_values_and_entities(tmp_path):
    store = tmp_path / "s.wdb"
    run("put", store, "units", "12", "--embedder", "none", "--metadata", '{"by": "nia"}')
    run("put", store, "units", '{"length": "m"}', "--parse")
    assert run_json("get", store, "units", "--name")["value"] == {"length": "m"}
    assert [each["value"] for each in run_json("versions", store, "units")] == [{"length": "m"}, "12"]
    assert "not the JSON" in run("put", store, "units", "{", "--parse", status=1).stderr
    entity = run_json("entity", store, "Nia\x1b[2J", "--kind", "person", "--aliases", "N. O.", "--aliases", "Ni")
    assert {"N. O.", "Ni"} < set(run_json("identity", store, entity["id"])["names"])
    assert "Nia\\x1b[2J" in run("identity", store, "Ni").stdout
    rows = json.dumps([{"subject": "Ni", "predicate": "age", "value": 7}])
    assert run_json("assert-facts", store, rows)["ids"] == [run_json("history", store, "Ni", "age")[0]["ids"][0]]


def test_edges_worlds_and_the_log(tmp_path):
    store = tmp_path / "s.wdb"
    a, b = (run_json("add", store, text, "--world", "nia", "--embedder", "none")["ids"][0] for text in "ab")
    earlier = run_json("head", store)
    run("link", store, a[:8], "refers_to", b)
    assert run("edges", store, b[:8], "--direction", "in").stdout.split() == [a, "refers_to", b]
    run("unlink", store, a, "refers_to", b)
    assert run_json("edges", store, a) == [] != run_json("edges", store, a, "--known-at", earlier["tx"] + 1)
    run("link", store, "world:teo", "contains", a)
    assert (run_json("worlds", store), run("count", store, "--world", "teo").stdout) == (["nia", "teo"], "1\n")
    commits = run("changes", store, "--since", earlier["tx"], "--json").stdout.splitlines()
    assert [json.loads(line)["tx"] for line in commits] == [3, 4, 5]
    assert "unlinked" in run("changes", store).stdout
    proof = run_json("prove-consistency", store, f"{earlier['tx']}:{earlier['root']}")
    assert worlddb.check_proof(proof, worlddb.Head(**run_json("head", store)), earlier=worlddb.Head(**earlier))
    assert [len(hits) for hits in run_json("search-many", store, "--queries", "b", "--queries", "z")] == [1, 0]
    with worlddb.open(store) as db:
        assert run_json("hash", store, "--world", "nia") == db.world("nia").hash


def test_vector_spaces(tmp_path):
    store = tmp_path / "s.wdb"
    run("define-space", store, "image", "--dimensions", 2, "--embedder", "none")
    with worlddb.open(store) as db:
        (node,) = db.world("nia").add("a", vectors={"image": [[1, 0]]}).ids
    assert run_json("get", store, node, "--vectors")["vectors"] == {"image": [1, 0]}
    assert run_json("search-worlds", store, "--vector", "[1, 0]", "--space", "image")[0]["world"] == "nia"


def test_erasing_and_importing_apply_no_retention_and_lift_no_hold(tmp_path, monkeypatch):
    store = tmp_path / "s.wdb"
    with worlddb.open(store, embedder=None, clock=lambda: datetime(2020, 1, 1, tzinfo=UTC)) as db:
        _, unwanted = db.world("old").add(["kept", "unwanted"]).ids
    assert "--world is empty" in run("retain", store, 1, "--world", "", status=1).stderr
    assert "number of days" in run("retain", store, "soon", status=1).stderr
    run("retain", store, 1, "--events", "--world", "old")
    run("erase", store, unwanted, "--yes")
    monkeypatch.setattr(importing, "_LARGE_IMPORT", 1)
    run("import", store, HISTORY)
    figures = run_json("stats", store, "--world", "old")
    assert (figures["world_nodes"], figures["erased_awaiting_optimize"]) == (1, 0) and figures["expiry_held"]
    run("optimize", store)
    assert run_json("count", store, "--world", "old") == 0


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run("add", "~/m.wdb", "hi", "--embedder", "none", "--type", "world", status=1)
    assert not (tmp_path / "m.wdb").exists()
    (tmp_path / "note.txt").write_text("Feed the cat.")
    assert run_json("import", "~/m.wdb", "~/note.txt", "--embedder", "none")["added"] == 1
    assert run_json("optimize", "~/m.wdb")["tx"] > 0


def test_an_empty_name_does_not_import_the_working_folder(path, tmp_path, monkeypatch):
    (tmp_path / "note.md").write_text("Feed the cat.")
    monkeypatch.chdir(tmp_path)
    assert "must name a file" in run_json("import", path, "", "--embedder", "none", status=1)["message"]


def test_doctor_reports_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    # These are other builds of the packages that cuda and ann report.
    assert run_json("doctor")["extras"].keys() == extras.keys() - {"cuda12", "cuda13", "faiss-gpu"}


def test_delete_tenant_asks_first_and_says_what_it_did(path):
    run("add", path, "Hello", "--world", "acme", "--embedder", "none")
    run("create-tenant", path, "acme")
    assert "erase its 1 node?" in run("delete-tenant", path, "acme", input="no\n", status=1).stderr
    assert run_json("count", path) == 1
    assert run("delete-tenant", path, "acme", "--yes").stdout == "Deleted the tenant 'acme', and erased 1 node.\n"
    assert run("tenants", path).stderr == "There are none.\n"


@pytest.mark.parametrize("arguments", [["create-token", "op", "--root"], ["add", "x"], ["import", HISTORY]])
def test_a_command_that_creates_a_store_says_so(path, arguments):
    first, second = (run(arguments[0], path, *arguments[1:], "--embedder", "none").stderr for _ in range(2))
    assert f"Created a new store at {path}." in first and "Created" not in second


def test_a_url_is_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for verb, *rest in (["add", "x"], ["stats"], ["optimize"]):
        assert "is a URL" in run(verb, "http://127.0.0.1:7411", *rest, status=1).stderr
    assert not any(tmp_path.iterdir())
