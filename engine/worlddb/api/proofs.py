"""`check_proof`: what an auditor runs, with a proof and a head but no store."""

from typing import Any

import msgspec

from worlddb.api.arguments import as_head
from worlddb.results import Head
from worlddb_ledger import InvalidInput, Proof, holds


def check_proof(proof: Proof | str | bytes | dict[str, Any], head: Head, *, earlier: Head | None = None) -> bool:
    """Return whether the proof is sound and is for `head`. With `earlier`, it must show that `head` extends that.

    A proof that cannot be read is False; `Proof.from_json` says why. A head that is not one is `InvalidInput`.
    """
    head, earlier = as_head(head, "head"), None if earlier is None else as_head(earlier, "earlier")
    try:
        # An object goes through JSON too, since nothing has checked the fields that it was made with.
        read = Proof.from_json(proof if isinstance(proof, str | bytes) else msgspec.json.encode(proof))
    except (InvalidInput, TypeError, UnicodeError, RecursionError):
        return False
    return read.head == head and (earlier is None or read.earlier == earlier) and holds(read)
