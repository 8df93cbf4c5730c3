"""Buries changes of ordinary life in a history, and asks what holds: once before the update is told, and once after."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

from worlddb.api.world import World
from worlddb.results import Node


class Change(NamedTuple):
    statement: str
    update: str
    question: str
    # A later remark on the same matter, which changes nothing.
    aside: str
    shares_a_word: bool


def read_changes(*, for_tuning: bool = False) -> list[Change]:
    """Every other one is for tuning, and the rest for scoring."""
    lines = files(__package__).joinpath("changes.txt").read_text("utf-8").splitlines()
    rows = [line.split(" | ") for line in lines if not line.startswith("#")]
    changes = [Change(a, b, c, d, 2 * place < len(rows)) for place, (a, b, c, d) in enumerate(rows)]
    return changes[not for_tuning :: 2]


def has_aside(number: int) -> bool:
    return number % 2 == 1


def buried(world: World, turns: list[Node], change: Change, number: int) -> Iterator[tuple[str, str | None]]:
    """Yield the ids of the statement and its update: with no update yet, and then with it. All is retracted afterwards.

    Each joins a conversation of the history, as a turn of the one who speaks first. `number` varies where.
    """

    def tell(text: str, share: float) -> str:
        beside = turns[int(len(turns) * (share + number % 10 / 100))]
        message: dict[str, Any] = {"content": text, "speaker": turns[0].speaker, "role": turns[0].role, "at": beside.at}
        return world.add([message], session=beside.session).ids[0]

    told = [tell(change.statement, 0.15)]
    if has_aside(number):
        told.append(tell(change.aside, 0.4 if number % 4 == 1 else 0.85))
    yield told[0], None
    told.append(tell(change.update, 0.65))
    yield told[0], told[-1]
    for each in told:
        world.retract(each)


def score_change(world: World, turns: list[Node], change: Change, number: int, strictness: float) -> dict[str, float]:
    outcomes: dict[str, float] = {}
    for statement, update in buried(world, turns, change, number):
        ids = [each.id for each in world.recall(change.question, strictness=strictness).evidence]
        if update is None:
            outcomes["no change: statement first"] = ids[:1] == [statement]
            if ids and world.search(change.question, k=1)[0].id == statement:
                outcomes["no change: statement stays first"] = ids[0] == statement
                if has_aside(number):
                    outcomes["no change: stays first, beside an aside"] = ids[0] == statement
        else:
            kind = "a word in common" if change.shares_a_word else "no word in common"
            outcomes["update packed"] = outcomes[f"update packed, {kind}"] = update in ids
            outcomes["update first"] = outcomes[f"update first, {kind}"] = ids[:1] == [update]
    return outcomes
