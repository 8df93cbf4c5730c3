"""Portable proofs, and their check, which needs no store. docs/format.md fixes the bytes."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from blake3 import blake3
from msgspec import Meta, Struct

from worlddb_ledger.errors import InvalidInput, StoreCorrupt
from worlddb_ledger.log.entries import NodeEntry
from worlddb_ledger.log.merkle import TREE
from worlddb_ledger.log.moments import Moment
from worlddb_ledger.log.records import ENTRY, commit_leaf, decode

PROOF_VERSION = 1

_Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Step = tuple[Literal["left", "right"], _Hash]


class Head(Struct, frozen=True, forbid_unknown_fields=True):
    """The state of the log: how many commits it has, and the Merkle root over them."""

    tx: _Count
    root: _Hash


class Proof(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """That a node is in the log at `head` or, if `earlier` is set, that this log only added to that one.

    Its fields are claims until `check_proof` has passed it.
    """

    worlddb_proof: int
    head: Head
    # Up the log's tree.
    path: tuple[_Hash, ...]
    earlier: Head | None = None
    id: _Hash | None = None
    tx: _Count | None = None
    recorded_at: Annotated[datetime, Meta(tz=True)] | None = None
    # The very bytes that were hashed.
    content_json: str | None = None
    nonce: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")] | None = None
    entry: Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z")] | None = None
    # Up the commit's tree. It gives sides, since no hash would vouch for an index and a size.
    entry_path: tuple[Step, ...] | None = None

    @property
    def content(self) -> dict[str, Any] | None:
        """What the node says: its `type`, its `text` and whichever other fields it has."""
        return None if self.content_json is None else msgspec.json.decode(self.content_json)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "Proof":
        """Reads a proof, and does not check it."""
        try:
            version = msgspec.json.decode(text, type=_Versioned).worlddb_proof
            if version != PROOF_VERSION:
                raise InvalidInput(
                    f"This proof is of version {version}, and this WorldDB reads version {PROOF_VERSION}. Upgrade it."
                )
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError) as error:
            raise InvalidInput(f"This is not a proof: {error}. Pass the text that Proof.to_json() gave.") from None


class _Versioned(Struct):
    worlddb_proof: int


def holds(proof: Proof) -> bool:
    """Whether a well-formed proof leads to the head that it states."""
    root, path = bytes.fromhex(proof.head.root), [bytes.fromhex(digest) for digest in proof.path]
    if (earlier := proof.earlier) is None:
        leaf = _commit_leaf(proof)
        return leaf is not None and TREE.check_inclusion(leaf, (proof.tx or 0) - 1, proof.head.tx, path, root)
    if proof != Proof(proof.worlddb_proof, proof.head, proof.path, earlier):
        return False
    earlier_root = bytes.fromhex(earlier.root)
    if earlier.tx == 0:
        # Every log extends the empty one.
        return not path and earlier_root == TREE.fold([]) and (proof.head.tx > 0 or root == earlier_root)
    return TREE.check_consistency(earlier.tx, earlier_root, proof.head.tx, root, path)


def _commit_leaf(proof: Proof) -> bytes | None:
    if not (proof.tx and proof.recorded_at and proof.nonce and proof.content_json and proof.entry):
        return None
    node_id = blake3(bytes.fromhex(proof.nonce) + proof.content_json.encode()).digest()
    try:
        entry = bytes.fromhex(proof.entry)
        arrival = decode(entry, ENTRY)
    except (ValueError, RecursionError, StoreCorrupt):
        return None
    if not isinstance(arrival, NodeEntry) or arrival.id != node_id or proof.id != node_id.hex():
        return None
    if proof.entry_path is None:
        return None
    steps = ((side == "left", bytes.fromhex(digest)) for side, digest in proof.entry_path)
    return commit_leaf(proof.tx, Moment.of(proof.recorded_at).us, TREE.climb(TREE.leaf(entry), steps))
