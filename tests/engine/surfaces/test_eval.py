"""`worlddb eval`, and `recall --explain`."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from worlddb.surfaces.cli import app
from worlddb.surfaces.evaluation.sets import read_set

pytestmark = pytest.mark.long

MESSAGES = {"a": "The kiln is hot.", "b": "The gutter leaks.", "c": "The gutter was mended."}
QUESTIONS = [
    {"history": "h", "question": "Is the kiln hot?", "evidence": ["a", "b"]},
    {"history": "h", "question": "What about the gutter?", "evidence": ["b", "c"]},
    {"history": "h", "question": "Who sang?", "evidence": ["a"]},
    {"history": "h", "question": "What is tungsten?", "answerable": False},
]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_set(folder, questions, ending="\n"):
    (folder / "histories").mkdir(exist_ok=True)
    (folder / "histories/h.jsonl").write_text(
        "\n".join(json.dumps({"key": k, "content": v}) for k, v in MESSAGES.items())
    )
    (folder / "questions.jsonl").write_text(ending.join(map(json.dumps, questions)))


def test_the_measures_are_as_defined(tmp_path):
    write_set(tmp_path, QUESTIONS, "\r\n\r\n")
    (scores,) = json.loads(run("eval", tmp_path, "--embedder", "none", "--max-tokens", 500, "--json").stdout).values()
    expected = {"answerable": 3, "unanswerable": 1, "Hit@10": 200 / 3, "Recall@10": 50, "Recall@5": 50}
    expected |= {"all in 500 tokens": 100 / 3, "answerable refused": 100 / 3, "unanswerable refused": 100}
    assert scores == pytest.approx(expected)


def test_a_cache_gives_the_same_scores_and_serves_one_model(tmp_path):
    write_set(tmp_path, QUESTIONS)
    cached = "eval", tmp_path, "--cache", tmp_path / "vectors.sqlite"
    assert run(*cached).stdout == run(*cached).stdout == run("eval", tmp_path).stdout
    assert "holds vectors of" in run(*cached, "--embedder", "other/model").stderr


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"history": "h", "question": "x", "evidence": ["z"]}, "no message with the key 'z'"),
        ({"history": "missing", "question": "x", "evidence": ["a"]}, "missing.jsonl"),
        ({"history": "h", "evidence": ["a"]}, "line 2"),
        ({"history": "h", "question": "x"}, "line 2: The question has no evidence"),
        ({"history": "h", "question": "x", "evidence": ["a"], "asked_at": "soon"}, "line 2: asked_at"),
    ],
)
def test_a_bad_set_is_named(tmp_path, question, message):
    write_set(tmp_path, [QUESTIONS[0], question])
    result = run("eval", tmp_path, "--embedder", "none")
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("spelling", ["22/10/2023 09:55 UTC+0", "22 Oct 2023 9:55 am +00:00", 1697968500])
def test_asked_at_may_be_spelled_as_in_a_history(tmp_path, spelling):
    write_set(tmp_path, [QUESTIONS[0] | {"asked_at": spelling}])
    (history,) = read_set(tmp_path)
    assert datetime.fromisoformat(history.questions[0].asked_at) == datetime(2023, 10, 22, 9, 55, tzinfo=UTC)


def test_explain_shows_the_lanes_the_budget_and_the_gate(tmp_path):
    write_set(tmp_path, QUESTIONS)
    run("import", tmp_path / "s", tmp_path / "histories/h.jsonl", "--embedder", "none")
    shown = run("recall", tmp_path / "s", "What about the gutter?", "--explain", "--max-tokens", 40).stdout
    assert all(part in shown for part in ("Lane: words", "Left out of the pack (1)", "budget", "Gate: passed"))
    assert "Gate: refused" in run("recall", tmp_path / "s", "What is tungsten?", "--explain").stdout
