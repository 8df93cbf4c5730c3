"""Applies one commit of an export to a draft. The rehearsal and the restore itself both go through here."""

from collections.abc import Container, Mapping

from blake3 import blake3

from worlddb.core.store import Store
from worlddb.requests import Path
from worlddb.upkeep.exports.checks import damaged
from worlddb.upkeep.exports.erased import ErasedIds
from worlddb.upkeep.exports.lines import EdgeLine, EndLine, EntryLine, NodeLine, RetractLine, to_us
from worlddb.upkeep.exports.nodes import RestoredNodes
from worlddb.upkeep.exports.reading import CommitLines, naming
from worlddb.write.graph.programs import BUILT_IN, Program, link, unlink
from worlddb.write.items import PackedVectors
from worlddb.write.writer import Writer
from worlddb_ledger import (
    MARK_BYTES,
    MEMORIES,
    REGISTERED_LINKS,
    Draft,
    EndEntry,
    Kind,
    Link,
    Moment,
    Progress,
    RetractEntry,
    Setting,
    Task,
    TaskEntry,
)

_LINKS = {code.name.lower(): code for code in Link}
_OTHER_ENDS: dict[Link | None, set[Kind]] = {Link.CONTAINS: {Kind.WORLD}, Link.TWIN: {Kind.TIMELINE, Kind.WORLD}}


class Replay:
    def __init__(self, store: Store, path: Path, salts: Container[bytes], erased: ErasedIds, within: Path) -> None:
        self._store, self._path, self._within = store, path, within
        self.nodes = RestoredNodes(salts, erased, within)
        self._world_id = ""
        # Commits that could not be given the time that they were first recorded at.
        self.late_commits = 0

    def apply(self, draft: Draft, batch: CommitLines, vectors: Mapping[str, PackedVectors]) -> None:
        """A commit that the store has already is still read for its nodes, which later lines refer to."""
        recorded_at, previous = Moment.of(batch.commit.recorded_at).us, draft.previous.recorded_at
        # Every later commit, of any tenant, would have to follow one from the future.
        is_ahead = bool(self._within) and recorded_at > draft.recorded_at
        if (previous is None or recorded_at > previous) and not is_ahead:
            draft.recorded_at = recorded_at
        if not self._world_id and batch.lines and isinstance(first := batch.lines[0][1], NodeLine):
            self._world_id = first.id
        receipt = (
            Setting.RESTORED + blake3((self._world_id + batch.commit.hash).encode()).hexdigest(MARK_BYTES).encode()
        )
        is_stored = draft.setting(receipt) is not None or self._was_made_here(batch)
        writer = Writer(self._store, draft, self._path)
        for number, line in batch.lines:
            with naming(number):
                if isinstance(line, NodeLine):
                    self.nodes.restore(writer, line, vectors.get(line.id))
                elif not is_stored:
                    self._change(writer, line)
        if draft.entries:
            # In the commit's own batch, so that no crash can part the two.
            draft.set_setting(receipt, b"")
            self.late_commits += draft.recorded_at != recorded_at

    def _was_made_here(self, batch: CommitLines) -> bool:
        ledger, commit = self._store.ledger, batch.commit
        return commit.tx <= ledger.durable.tx and ledger.tip(commit.tx).subtrees[:1] == [bytes.fromhex(commit.hash)]

    def _change(self, writer: Writer, line: EntryLine) -> None:
        draft = writer.draft
        if isinstance(line, EdgeLine):
            self._edge(writer, line)
        elif not isinstance(line, NodeLine):
            node = self.nodes.number(draft, line.node, MEMORIES)
            if isinstance(line, EndLine):
                by = self.nodes.number(draft, line.by, MEMORIES) if line.by else None
                draft.record(EndEntry(node, to_us(line.at), by, line.withdrawn, line.offset_s))
            elif isinstance(line, RetractLine):
                draft.record(RetractEntry(node))
            elif draft.node(node).body is not None:
                draft.record(TaskEntry(Task.EXTRACT, node, Progress[line.progress.upper()], line.dropped))

    def _edge(self, writer: Writer, line: EdgeLine) -> None:
        draft, code = writer.draft, _LINKS.get(line.type)
        kinds = _OTHER_ENDS.get(code, set()) | MEMORIES
        source, target = (self.nodes.number(draft, end, kinds) for end in (line.source, line.target))
        if code is None:
            if len(line.type) != 64 or line.type.strip("0123456789abcdef"):
                raise damaged(f"The edge type {line.type!r:.80} is unknown")
            # What its handler wrote is in the file too, so the handler is not run again.
            program = Program(REGISTERED_LINKS + self.nodes.number(draft, line.type, [Kind.EDGE_TYPE]))
        elif code is Link.SAME_AS and any(draft.node(end).body is None for end in (source, target)):
            # The program would propose a merge with what is erased.
            program = Program(code)
        elif code is Link.MERGED and line.linked and not writer.graph.state(source, Link.SAME_AS, target):
            raise damaged("It accepts a merge that was not proposed")
        else:
            program = BUILT_IN[code]
        (link if line.linked else unlink)(writer, source, program, target)
