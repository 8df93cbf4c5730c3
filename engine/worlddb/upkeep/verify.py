"""`verify` and `rebuild`: check all that the store holds against its log, and make again what the log derives."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import Damaged
from worlddb.index.view import View
from worlddb.requests import Rebuild, Verify
from worlddb.results import Head, Report
from worlddb.upkeep import hashes
from worlddb.upkeep.checks.marks import MarkCheck
from worlddb.upkeep.checks.projections import ProjectionCheck, check_checksums
from worlddb.upkeep.checks.vectors import check_vectors
from worlddb_ledger import (
    LogAudit,
    OnProgress,
    Reader,
    StoreCorrupt,
    Unavailable,
    find_differences,
    frozen_reader,
    no_progress,
    read_generation,
    repair_tables,
)

PROBLEMS_MAX = 100
_ATTEMPTS = 3

_REBUILD = " rebuild() repairs this."


def verify(store: Store, request: Verify) -> Report:
    purged = store.index.view.purged
    report = _report(store, request.since, request.progress or no_progress)
    if report.ok:
        return report
    with store.purging:
        # A purge changes files in place, under the view that was being checked. A follower cannot hold it off.
        for _ in range(_ATTEMPTS):
            if store.ledger.read_only:
                store.index.follow()
            if report.ok or store.index.view.purged == purged:
                return report
            purged, report = store.index.view.purged, _report(store, request.since, no_progress)
    if report.problems and all(problem.endswith(_REBUILD) for problem in report.problems):
        raise Unavailable("The owner purged during each attempt to verify. Verify in the owner, or verify a backup.")
    return report


def _report(store: Store, since: Head | None, progress: OnProgress) -> Report:
    found = _guarded("The ledger", _find_problems(store, since, progress))
    with closing(found):
        problems = list(islice(found, PROBLEMS_MAX + 1))
    if len(problems) > PROBLEMS_MAX:
        problems[-1] = f"There are more problems: the check stopped at {PROBLEMS_MAX}."
    if since is not None and _is_too_old(store.ledger, since):
        horizon = store.ledger.horizon().tx
        note = f"The head given, of commit {since.tx}, is too old to check: the log is pruned up to commit {horizon}."
        return Report(not problems, problems, [note])
    return Report(not problems, problems)


def _is_too_old(reader: Reader, head: Head) -> bool:
    return 0 < head.tx < reader.horizon().tx


def rebuild(store: Store, request: Rebuild) -> None:
    store.check_writable()
    # A repair would bring back the rows that were pruned meanwhile.
    with store.purging, frozen_reader(store.ledger.folder.ledger) as reader:
        # Rows derived from a damaged node would spread the damage.
        if problem := next(LogAudit(reader, MarkCheck(reader)).run(no_progress), None):
            raise StoreCorrupt(f"Nothing was rebuilt, since the ledger is damaged: restore a backup. {problem}")
        repair_tables(store.ledger, reader)
    hashes.forget_hashes(store)
    store.index.rebuild()
    if store.index.error is not None:
        raise Unavailable(store.index.error)


def _find_problems(store: Store, since: Head | None, progress: OnProgress) -> Iterator[str]:
    try:
        store.view()
    except StoreCorrupt as error:
        yield f"The projections cannot be brought up to date. {error}"
    except Damaged as damage:
        yield f"The projections cannot be brought up to date. {damage}{_REBUILD}"
    # Taken before the snapshot, which must therefore hold all that they were made from.
    view, seen = store.index.view, store.shown
    with frozen_reader(store.ledger.folder.ledger) as reader:
        audit, is_sound = LogAudit(reader, MarkCheck(reader)), True
        for problem in audit.run(progress):
            is_sound = False
            yield problem
        if audit.tx < seen.tx or (is_sound and seen.tx >= reader.horizon().tx and reader.tip(seen.tx) != seen):
            is_sound = False
            yield f"The files do not hold commit {seen.tx} as this process has seen it."
        if since is not None and not _is_too_old(reader, since):
            yield from _check_extends(reader, audit.tx, since)
        # The rest is derived from the log and the nodes, and there is nothing to hold it to unless they are sound.
        if not is_sound:
            return
        differences = find_differences(reader, progress)
        yield from _guarded("The lookup tables", (each.describe() + _REBUILD for each in differences))
        yield from _check_vectors_and_projections(view, reader, audit.erased, progress)
    yield from _guarded("The world hashes", hashes.check_hashes(store, progress))


def _check_extends(reader: Reader, last: int, since: Head) -> Iterator[str]:
    """The heads' hashes may be trusted here: the audit has reported any that the log does not give."""
    if since.tx > last:
        yield f"The log ends at commit {last}, before the head given, which is of commit {since.tx}."
        return
    try:
        root = reader.root(since.tx).hex()
    except IndexError:
        root = None
    if root != since.root:
        yield f"The log does not extend the head given: its first {since.tx} commits are not those of that head."


def _check_vectors_and_projections(view: View, reader: Reader, erased: BitMap, progress: OnProgress) -> Iterator[str]:
    # Embedding again may have switched models since the view was taken, and deleted the view's vectors.
    with_vectors = view.generation == read_generation(reader)
    for problem in _guarded("The vectors", check_vectors(reader, erased, progress)):
        yield problem
        with_vectors = False
    problems: Iterable[str] = list(check_checksums(view))
    problems = problems or ProjectionCheck(view, reader, erased).run(progress, with_vectors=with_vectors)
    yield from _guarded("The projections", (problem + _REBUILD for problem in problems))


def _guarded(what: str, problems: Iterable[str]) -> Generator[str, None, None]:
    try:
        yield from problems
    except StoreCorrupt as error:
        yield f"{what} cannot be read to the end. {error}"
    except Damaged as damage:
        yield f"{what} cannot be read to the end. {damage}"
