"""A store keeps its promises under random calls. `tools/check_model.py` runs the same at length."""

from collections import Counter

import pytest

from model.runs import run_store

pytestmark = pytest.mark.long

# An invariant says little unless the calls that it watches succeed.
SEEN = ("SUPPORTED", "NO_EVIDENCE", "UNRESOLVED_CONFLICT", "erased by retention", "restored", "summaries")
ACCEPTED = ("erase", "erase_all", "amend", "put", "link", "unlink", "accept_merge", "undo_merge", "retire", "retract")


def test_random_calls_break_no_invariant(tmp_path_factory):
    counts = sum((run_store(tmp_path_factory.mktemp("model"), seed) for seed in range(8)), Counter())
    assert [name for name in SEEN + ACCEPTED if counts[name] < 5] == []
