"""A verifier reads the question and the pack, and may refuse. `test_llm_clients.py` has the one that asks an LLM."""

import numpy as np
import pytest
from typer.testing import CliRunner

import worlddb
from worlddb.surfaces.cli import app


def recall(path, verifier, question="Where is the spare key?"):
    with worlddb.open(path, embedder=None, sync=False, verifier=verifier) as db:
        db.world("a").add("The spare key is in the shed.", at="2026-01-01", key="k")
        return db.world("a").recall(question)


def test_it_reads_what_the_gate_passed_and_nothing_else(path):
    seen = []
    passed = recall(path, lambda *both: seen.append(both) or np.True_)
    assert passed.status == "SUPPORTED" and seen == [("Where is the spare key?", passed.text)]
    assert recall(path, lambda *both: seen.append(both), "What is my blood type?").reason == "NO_EVIDENCE"
    assert len(seen) == 1


def test_its_refusal_has_no_evidence_and_the_trace_says_why(path):
    refusal = recall(path, lambda *_: False)
    assert (refusal.status, refusal.evidence, refusal.trace["verified"]) == ("INSUFFICIENT_EVIDENCE", [], False)
    assert "shed" not in refusal.text


def test_the_command_takes_one(path):
    recall(path, None)
    for verifier, shown in (("ne", "shed"), ("eq", "Verifier: refused")):
        flags = ["--verifier", f"python:operator:{verifier}", "--explain"]
        assert shown in CliRunner().invoke(app, ["recall", str(path), "Where is the key?", *flags]).output


async def later(*_):
    return True


@pytest.mark.parametrize(
    ("verifier", "cause"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: "no", "str"),
        (lambda *_: None, "None"),
        (later, "coroutine"),
    ],
)
def test_if_it_fails_the_call_raises(path, verifier, cause):
    with pytest.raises(worlddb.Unavailable, match=f"verifier.*{cause}"):
        recall(path, verifier)


@pytest.mark.parametrize(
    "options",
    [
        {"verifier": "gpt"},
        {"verifier": worlddb.LLMVerifier},
        {"verifier": worlddb.LLMExtractor("small", base_url="http://127.0.0.1:1")},
        {"verifier": lambda *_: True, "shared": True},
    ],
)
def test_what_cannot_verify_is_invalid_and_creates_no_store(path, options):
    with pytest.raises(worlddb.InvalidInput, match="verifier"):
        worlddb.open(path, **options)
    assert not path.exists()
