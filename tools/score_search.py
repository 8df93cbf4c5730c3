"""Scores `World.search` on labelled histories: Hit@10, Recall@10 and Recall@5.

A set is a folder. `histories/NAME.jsonl` has one message a line, with a `key`. `questions.jsonl` has `history`,
`question`, `asked_at`, `answerable` and `evidence`, a list of keys. Each history goes into a world of its own, and the
engine sees only `question` and `asked_at`. Recall@k is the mean share of an answerable question's evidence among the
first k hits; Hit@k is the share of those questions with any of it there. Both are given in percent.
"""

import argparse
import hashlib
import json
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL, make_embedder


class Score(NamedTuple):
    set: str
    histories: int
    questions: int
    hit_at_10: float
    recall_at_10: float
    recall_at_5: float


class CachedModel:
    """The default model, with its passages' vectors kept in SQLite. Queries always go to the model."""

    name = DEFAULT_MODEL

    def __init__(self, cache: sqlite3.Connection) -> None:
        self._cache, self._model = cache, make_embedder(DEFAULT_MODEL)
        cache.execute("create table if not exists vectors(digest blob primary key, vector blob)")

    def encode_document(self, texts: Sequence[str]) -> NDArray[np.float32]:
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        found = {digest: self._cached(digest) for digest in digests}
        if missing := {digest: text for digest, text in zip(digests, texts, strict=True) if not found[digest]}:
            vectors = self._model.embed_passages(list(missing.values()))
            made = {digest: vector.tobytes() for digest, vector in zip(missing, vectors, strict=True)}
            with self._cache:
                self._cache.executemany("insert or ignore into vectors values (?, ?)", made.items())
            found |= made
        return np.stack([np.frombuffer(found[digest], np.float32) for digest in digests])

    def encode_query(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._model.embed_queries(texts)

    def _cached(self, digest: bytes) -> bytes:
        row = self._cache.execute("select vector from vectors where digest = ?", (digest,)).fetchone()
        return bytes(row[0]) if row else b""


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except json.JSONDecodeError as error:
                raise worlddb.InvalidInput(f"{path}, line {number}, is not JSON: {error.msg}.") from None


def share_found(evidence: list[str], hits: list[worlddb.Hit]) -> float:
    return len(set(evidence) & {hit.key for hit in hits}) / len(set(evidence))


def score_set(folder: Path, history_count: int | None, options: dict[str, Any]) -> Score:
    questions = defaultdict(list)
    for question in read_lines(folder / "questions.jsonl"):
        if question["answerable"]:
            questions[question["history"]].append(question)
    if not questions:
        raise worlddb.InvalidInput(f"{folder / 'questions.jsonl'} has no answerable question.")
    names = sorted(questions)[:history_count]
    at_10: list[float] = []
    at_5: list[float] = []
    console = Console(stderr=True)
    with tempfile.TemporaryDirectory() as scratch, worlddb.open(scratch, sync=False, **options) as db:
        for name in track(names, "Scoring", console=console, transient=True, disable=not console.is_terminal):
            world = db.world((name,))
            world.add(read_lines(folder / "histories" / f"{name}.jsonl"))
            for question in questions[name]:
                hits = world.search(question["question"], k=10, asked_at=question["asked_at"])
                at_10.append(share_found(question["evidence"], hits))
                at_5.append(share_found(question["evidence"], hits[:5]))
    percents = (100 * fmean(shares) for shares in ([share > 0 for share in at_10], at_10, at_5))
    return Score(folder.resolve().name, len(names), len(at_10), *percents)


def show(scores: list[Score]) -> None:
    table = Table("Set", box=None)
    for heading in ("Histories", "Questions", "Hit@10", "Recall@10", "Recall@5"):
        table.add_column(heading, justify="right")
    for name, histories, questions, *percents in scores:
        table.add_row(Text(str(name)), str(histories), str(questions), *(f"{each:.1f}" for each in percents))
    Console().print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_FOLDER")
    parser.add_argument("--cache", type=Path, metavar="FILE", help="keep the passages' vectors in this SQLite file")
    parser.add_argument("--histories", type=int, metavar="N", help="score only the first N of each set, by name")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    arguments = parser.parse_args()
    if arguments.histories is not None and arguments.histories < 1:
        parser.error("--histories must be at least 1.")
    try:
        with ExitStack() as resources:
            options = {}
            if arguments.cache is not None:
                # Another run may be filling the same cache.
                cache = resources.enter_context(closing(sqlite3.connect(arguments.cache, timeout=60)))
                options["embedder"] = CachedModel(cache)
            scores = [score_set(folder, arguments.histories, options) for folder in arguments.sets]
    except sqlite3.Error as error:
        parser.exit(1, f"Cannot use the cache {arguments.cache}: {error}.\n")
    except (OSError, worlddb.Error) as error:
        parser.exit(1, f"{error}\n")
    if arguments.json:
        print(json.dumps([score._asdict() for score in scores], indent=2))
    else:
        show(scores)


if __name__ == "__main__":
    main()
