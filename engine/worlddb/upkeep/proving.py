"""Makes proofs: of a node, of a recall's evidence, and that one head extends another."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from worlddb.core.snapshot import Snapshot
from worlddb.index.cache import Slot
from worlddb.read.nodes import locate
from worlddb.read.recall import recall
from worlddb.read.select.selection import Reading
from worlddb.requests import Ask, Filter, Prove, ProveConsistency
from worlddb.results import Head, Recall
from worlddb_ledger import (
    ENTRY,
    HASH_BYTES,
    PROOF_VERSION,
    TREE,
    InvalidInput,
    Moment,
    NodeEntry,
    NotFound,
    Proof,
    Renumbered,
    Step,
    StoreCorrupt,
    Stored,
    Subtrees,
    decode,
    encode,
    holds,
    sibling_spans,
)


class _CommitTree(NamedTuple):
    size: int
    subtrees: Subtrees
    # The numbers of its nodes, and where each stands among its entries.
    numbers: Sequence[int]
    positions: "array[int]"
    # Their entries as they were hashed, if nodes have been numbered afresh since.
    originals: list[bytes]


_COMMIT_TREES = Slot[_CommitTree]()
# The tree of a commit that lacks entries is a dict.
_PRUNED_WEIGHT = 16


def prove(snapshot: Snapshot, request: Prove) -> Proof:
    if request.within:
        locate(Reading(snapshot, Filter(request.within)), request.id)
    head = _find_head(snapshot, request.head)
    number, stored = _find_node(snapshot, request.id, head)
    if stored.body is None:
        raise _not_found(request.id, head)
    return _prove_node(snapshot, number, stored, head)


def prove_consistency(snapshot: Snapshot, request: ProveConsistency) -> Proof:
    earlier, head = _find_head(snapshot, request.earlier), _find_head(snapshot, request.head)
    if earlier.tx > head.tx:
        raise InvalidInput(f"The earlier head, of commit {earlier.tx}, is after that of commit {head.tx}. Swap them.")
    path = TREE.consistency_path(snapshot.ledger.subtree, earlier.tx, head.tx) if earlier.tx else []
    return _checked(Proof(PROOF_VERSION, head, tuple(digest.hex() for digest in path), earlier))


def recall_with_proofs(snapshot: Snapshot, request: Ask) -> Recall:
    answer = recall(snapshot, request)
    if not request.proofs:
        return answer
    head = _find_head(snapshot, None)
    # In the log's order, so that each commit's tree is built once. A node erased meanwhile makes the read begin again.
    found = dict(_find_node(snapshot, item.id, head) for item in answer.evidence)
    proofs = {found[n].entry.id.hex(): _prove_node(snapshot, n, found[n], head) for n in sorted(found)}
    return replace(answer, proofs=[proofs[item.id] for item in answer.evidence])


def _find_head(snapshot: Snapshot, wanted: Head | None) -> Head:
    last = snapshot.view.tip.tx
    if wanted is None:
        return Head(last, snapshot.ledger.root(last).hex())
    if 0 < wanted.tx < snapshot.ledger.horizon().tx:
        raise snapshot.ledger.checkpoint().refusal(f"The head of commit {wanted.tx}")
    if wanted.tx > last or snapshot.ledger.root(wanted.tx).hex() != wanted.root:
        raise InvalidInput(
            f"This store's log, of {last} commits, does not extend the head given for commit {wanted.tx}. "
            "Check that the head is from this store: if it is, the log was cut short or rewritten."
        )
    return wanted


def _find_node(snapshot: Snapshot, node_id: str, head: Head) -> tuple[int, Stored]:
    number = snapshot.ledger.number_of(bytes.fromhex(node_id))
    if number is None or (stored := snapshot.ledger.node(number)).tx > head.tx:
        raise _not_found(node_id, head)
    return number, stored


def _not_found(node_id: str, head: Head) -> NotFound:
    return NotFound(f"There is no node {node_id} at commit {head.tx}, or it was erased. Check the id and the head.")


def _prove_node(snapshot: Snapshot, number: int, stored: Stored, head: Head) -> Proof:
    tree = _commit_tree(snapshot, stored.tx)
    if (place := bisect_left(tree.numbers, number)) >= len(tree.positions):
        raise _damaged()
    index = tree.positions[place]
    siblings = zip(sibling_spans(index, tree.size), TREE.inclusion_path(tree.subtrees, index, tree.size), strict=True)
    steps: list[Step] = [("left" if start < index else "right", digest.hex()) for (start, _), digest in siblings]
    proof = Proof(
        PROOF_VERSION,
        head,
        tuple(digest.hex() for digest in TREE.inclusion_path(snapshot.ledger.subtree, stored.tx - 1, head.tx)),
        id=stored.entry.id.hex(),
        tx=stored.tx,
        recorded_at=Moment(stored.recorded_at).to_datetime(),
        content_json=stored.json().decode(),
        nonce=stored.nonce.hex(),
        entry=(tree.originals[place] if tree.originals else encode(stored.entry)).hex(),
        entry_path=tuple(steps),
    )
    return _checked(proof)


def _commit_tree(snapshot: Snapshot, tx: int) -> _CommitTree:
    tree = snapshot.caches.get(_COMMIT_TREES, tx)
    if tree is None:
        commit = snapshot.ledger.commit(tx)
        placed = zip(commit.places, commit.entries, strict=True)
        arrivals = [(place, raw) for place, raw in placed if isinstance(decode(raw, ENTRY), NodeEntry)]
        positions = array("I", (place for place, _ in arrivals))
        originals = [bytes(raw) for _, raw in arrivals] if isinstance(commit, Renumbered) else []
        tree = _CommitTree(commit.size, commit.subtrees(), snapshot.ledger.numbers_in(commit), positions, originals)
        size = (2 * HASH_BYTES + positions.itemsize) * (_PRUNED_WEIGHT if commit.cuts or originals else 1)
        snapshot.caches.put(_COMMIT_TREES, tx, tree, size * len(commit.entries))
    return tree


def _checked(proof: Proof) -> Proof:
    if not holds(proof):
        raise _damaged()
    return proof


def _damaged() -> StoreCorrupt:
    return StoreCorrupt("The ledger does not give a proof that holds. Run verify(), and restore from a backup.")
