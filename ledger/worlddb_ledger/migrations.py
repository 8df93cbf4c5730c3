"""The format's version, and the steps that bring a store of an older one up to it."""

from collections.abc import Callable
from pathlib import Path

FORMAT_VERSION = 1

# MIGRATIONS[n] turns the store in a folder from version n into version n + 1. It runs under the owner's lock, with the
# ledger closed. It must make its work durable, and be able to run again after a crash at any point. It must not change
# an entry or a body: heads and proofs that were handed out depend on them.
MIGRATIONS: dict[int, Callable[[Path], None]] = {}


def can_reach_current(version: int) -> bool:
    return version <= FORMAT_VERSION and all(step in MIGRATIONS for step in range(version, FORMAT_VERSION))
