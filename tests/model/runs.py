"""Runs a store's episodes from a seed, and cuts a failing one down to the steps that it needs."""

import random
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from model import invariants, steps, writes
from model.episode import Episode, Stores
from model.questions import any_question, ask

EPISODES, STEPS = 12, 40

_FACTS = {"assert_fact": 40, "define": 4, "retire": 8, "retract": 5, "merge": 6, "undo_merge": 3, "transaction": 6}
_UPKEEP = {"follow": 1, "reopen": 0.1, "rebuild": 0.05, "optimize": 0.05, "backup": 0.04, "export_inner": 0.3}
_OTHERS = {"add": 16, "put": 8, "entity": 3, "amend": 12, "link": 12, "unlink": 5, "place": 5, "repeat": 6, "wait": 3}
_OTHERS |= {"erase": 6, "erase_all": 1, "retention": 1.8, "consolidate": 2, "prune": 0.4}
# In half of the episodes, the last steps take apart what the others have built.
_LAST_STEPS, _DESTROYING = 5, {"erase": 20, "erase_all": 2, "retention": 1, "repeat": 1, "undo_merge": 1, "retract": 2}
_DESTROYING |= {"consolidate": 1.5, "erase_container": 4, "prune": 1}
# One episode in this many exports, and then often enough for a second export to follow the first.
_EXPORTING, _EXPORTS = 10, 14


class Moment(NamedTuple):
    tx: int
    recorded_at: object
    records: int


class Violation(AssertionError):
    def __init__(self, episode, error):
        place = next(each for each in reversed(traceback.extract_tb(error.__traceback__)) if each.name != "check_same")
        self.kind = f"{type(error).__name__} in {place.name}"
        lines = [f"{step:>5} {' '.join(map(str, parts))}" for step, *parts in episode.trace]
        lines += [f"Last read: {episode.asked}", f"{self.kind}: {error}"]
        super().__init__(episode.show("\n".join(lines)))


def run_store(folder, seed):
    """Return a count of what was done and seen. A violation raises `AssertionError`, with the seed and a trace."""
    with closing(Stores(folder, embeds=seed % 2)) as stores:
        for number in range(EPISODES):
            try:
                _run_episode(stores, seed, number, range(STEPS))
            except Violation as violation:
                raise AssertionError(
                    f"Seed {seed}, episode {number}:\n{_shortest(seed, number, violation)}"
                ) from violation
        try:
            _check_at_rest(stores)
        except Exception as error:
            raise AssertionError(f"Seed {seed}, after the last episode: {error!r}") from error
    return stores.counts


def _check_at_rest(stores):
    (stores.follower or stores.db).backup(backup := stores.new_path())
    invariants.check_files(backup, stores.erased_tokens)
    stores.db.optimize()
    invariants.check_files(stores.path, stores.erased_tokens)
    assert (report := stores.db.verify()).ok, report.problems


def _shortest(seed, number, violation):
    def replayed(kept):
        with tempfile.TemporaryDirectory() as folder, closing(Stores(Path(folder), embeds=seed % 2)) as stores:
            try:
                _run_episode(stores, seed, number, kept)
            except Violation as again:
                return again if again.kind == violation.kind else None

    kept = list(range(STEPS))
    for size in (8, 3, 1, 1) if replayed(kept) else ():
        for part in [kept[start : start + size] for start in reversed(range(0, len(kept), size))]:
            if again := replayed(fewer := [step for step in kept if step not in part]):
                kept, violation = fewer, again
    return violation


def _run_episode(stores, seed, number, kept):
    """Each episode leaves out some kinds of step, so that the others meet more often."""
    draw = random.Random(f"{seed} {number}")
    # The first may have the root itself, whose erasure is unlike any other world's.
    top = () if number == 0 and draw.random() < 0.5 else (f"episode {number}",)
    episode = Episode(stores, f"{seed} {number}", top, is_plain=bool(top) and draw.random() < 0.12)
    weights = _FACTS | {name: weight for name, weight in _OTHERS.items() if not episode.is_plain}
    if not episode.is_plain and draw.random() < 0.3:
        weights = _FACTS | {name: _OTHERS[name] for name in draw.sample(list(_OTHERS), 3)}
    elif not episode.is_plain:
        weights = {name: weight * draw.choice([0, 0, 1, 1, 3]) for name, weight in weights.items()}
        weights = {name: weight for name, weight in weights.items() if weight} | {"assert_fact": draw.choice([10, 40])}
        weights.setdefault("add", 6)
    episode.weights = weights | _UPKEEP | ({"export": _EXPORTS} if draw.randrange(_EXPORTING) == 0 else {})
    try:
        _play(episode, kept)
    except Exception as error:
        raise Violation(episode, error) from error
    finally:
        if episode.copy is not None:
            episode.copy.close()


def _play(episode, kept):
    for number in range(4):
        if episode.is_plain or episode.chance(0.3):
            writes.entity(episode, number)
    writes.write(episode, (), "define", "p", single=(single := episode.chance(0.65)))
    episode.records.append(writes.Definition((), "p", single))
    _note_moment(episode)
    destroys = not episode.is_plain and episode.chance(0.5)
    for step in kept:
        episode.begin(step)
        weights = _DESTROYING if destroys and step >= STEPS - _LAST_STEPS else episode.weights
        (name,) = episode.random.choices(list(weights), list(weights.values()))
        (getattr(steps, name, None) or getattr(writes, name))(episode)
        episode.stores.counts["operations"] += 1
        _note_moment(episode)
        _sample_invariants(episode)
    episode.begin("end")
    invariants.check_past(episode)
    for moment in episode.moments[::5] if episode.is_plain else ():
        invariants.check_plain_rules(episode, episode.records[: moment.records], moment.tx)
    assert not episode.look(), "Nodes are gone that nothing erased."
    episode.stores.erased_tokens |= episode.erased_tokens
    if not episode.top:
        # Or its definitions would cover the later episodes.
        episode.world().erase_all()


def _note_moment(episode):
    tx = episode.db.head().tx
    # The clock moves only between steps, by far more than the microseconds that part one step's commits.
    episode.moments.append(Moment(tx, episode.stores.now.replace(microsecond=500_000), len(episode.records)))


def _sample_invariants(episode):
    if episode.is_plain and episode.chance(0.5):
        invariants.check_plain_rules(episode, episode.records)
    for check, share in (
        (invariants.remember_an_answer, 0.2),
        (invariants.check_listing, 0.06),
        (invariants.check_disputes, 0.08),
        (lambda episode: ask(episode, any_question(episode)), 0.05),
    ):
        if episode.chance(share):
            check(episode)
