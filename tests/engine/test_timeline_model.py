"""A store agrees with the plain rules after random writes, now and at every past commit."""

import pytest

from timeline_episodes import run_store


@pytest.mark.parametrize("seed", range(8))
def test_state_and_history_follow_the_plain_rules(path, seed):
    counts = run_store(path, seed)
    assert min(counts[outcome] for outcome in ("SUPPORTED", "NO_EVIDENCE", "UNRESOLVED_CONFLICT")) > 10
