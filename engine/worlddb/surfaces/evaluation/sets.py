"""Reads a labelled set: `questions.jsonl`, and a file in `histories/` for each history that it names."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from worlddb.api.world import World
from worlddb.importers.dates import read_time
from worlddb.inputs.values import as_optional_moment
from worlddb.results import Node
from worlddb_ledger import InvalidInput


class Labelled(msgspec.Struct, frozen=True):
    """`evidence` holds the keys of messages."""

    history: str
    question: str
    evidence: list[str] = []
    answerable: bool = True
    asked_at: str | None = None
    category: str | None = None


class History(NamedTuple):
    name: str
    file: Path
    questions: list[Labelled]

    def store_in(self, world: World) -> None:
        """Raises `InvalidInput` if a question's evidence is not in the history."""
        try:
            world.import_file(self.file, format="json")
        except InvalidInput as error:
            raise InvalidInput(f"{self.file}: {error}") from None
        keys = {node.key for node in all_nodes(world)}
        if missing := [key for each in self.questions for key in each.evidence if key not in keys]:
            raise InvalidInput(f"{self.file} has no message with the key {missing[0]!r}. Correct that evidence.")


def all_nodes(world: World) -> list[Node]:
    """By time."""
    nodes, page = list[Node](), None
    while page is None or page.cursor:
        page = world.list(limit=10_000, cursor=page and page.cursor)
        nodes += page.nodes
    return sorted(nodes, key=lambda node: node.at or node.recorded_at)


def read_set(folder: Path) -> list[History]:
    """Return the histories by name."""
    file, questions = folder / "questions.jsonl", defaultdict(list)
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"Cannot read {file}: {error}. A set has that file in UTF-8, and histories/.") from None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                question = _read_question(line)
                questions[question.history].append(question)
        except (msgspec.DecodeError, InvalidInput) as error:
            raise InvalidInput(f"{file}, line {number}: {error}") from None
    if not questions:
        raise InvalidInput(f"{file} has no questions. Write one JSON object a line.")
    return [History(name, folder / "histories" / f"{name}.jsonl", questions[name]) for name in sorted(questions)]


def _read_question(line: str) -> Labelled:
    row = msgspec.json.decode(line, type=dict[str, Any])
    fields = {name.strip().lower(): value for name, value in row.items() if value not in (None, "")}
    if isinstance(fields.get("evidence"), list):
        fields["evidence"] = [str(key) for key in fields["evidence"]]
    fields |= {name: str(fields[name]) for name in ("history", "category") if name in fields}
    if "asked_at" in fields:
        fields["asked_at"] = str(read_time(fields["asked_at"], "asked_at"))
    question = msgspec.convert(fields, Labelled, strict=False)
    as_optional_moment(question.asked_at, "asked_at")
    if question.answerable and not question.evidence:
        raise InvalidInput('The question has no evidence. List its messages\' keys, or set "answerable" to false.')
    return question
