"""Decides when nothing may expire by itself: after a forward jump of the clock, and in an untouched backup."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from worlddb_ledger import DAY_US, Draft, Ledger, Setting, callers

_PAUSE_S = 0.05
# Clocks are stepped by less than this in ordinary service.
_STEP_MOST_US = 300_000_000
# Nothing tells a long time closed from a clock that is wrong at boot, so past this a person must.
_CLOSED_MOST_US = 30 * DAY_US


def _steady_us() -> int:
    """Counts on while the machine sleeps, which `time.monotonic` does not."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) // 1000


class Holds:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._observing = ledger, threading.Lock()
        self._pauses: list[None] = []
        self._was_backup = bool(ledger.setting(Setting.UNWRITTEN_BACKUP))
        # The jump that this run has seen, and the furthest that the clock has been ahead of the steady one.
        self._jump, self._lead_us = b"", 0
        if not ledger.read_only:
            now, last = ledger.clock_us(), self._last_reading()
            self._lead_us = max(now, now if last is None else last) - _steady_us()
            if last is not None and now - last > _CLOSED_MOST_US:
                self._jump = f"The store was opened {(now - last) // DAY_US:,} days after its last use".encode()

    def reason(self) -> str | None:
        """Why retention and TTLs wait, if they do."""
        if self._ledger.setting(Setting.UNWRITTEN_BACKUP):
            return "This is a backup that has not been written to. Nothing expires until a write or optimize."
        if not self._ledger.read_only:
            self._observe(self._ledger.clock_us())
        if jump := self._jump or self._ledger.setting(Setting.CLOCK_JUMP):
            return f"{jump.decode()}. Check the clock, and call optimize: nothing expires until then."
        return None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a long call that fails, or must begin again, if something that it has passed goes."""
        self._pauses.append(None)
        try:
            yield
        finally:
            self._pauses.pop()

    def await_turn(self, closing: threading.Event) -> None:
        while self._pauses and not closing.wait(_PAUSE_S):
            pass

    def enter(self, draft: Draft) -> None:
        """Part of each commit, so that no crash leaves a reading of a wrong clock without its jump."""
        self._observe(draft.clock_us)
        if self._jump:
            draft.set_setting(Setting.CLOCK_JUMP, self._jump)
        # What a job writes does not show that anyone has put the backup to use.
        if self._was_backup and threading.get_ident() in callers:
            draft.set_setting(Setting.UNWRITTEN_BACKUP, b"")

    def save(self) -> None:
        """Record a jump that no commit has or, once a day, a reading: time spent idle is not time spent closed."""
        now, last = self._ledger.clock_us(), self._last_reading()
        self._observe(now)
        if self._ledger.setting(Setting.CLOCK_JUMP):
            return
        if self._jump:
            self._ledger.maintain(lambda draft: draft.set_setting(Setting.CLOCK_JUMP, self._jump))
        elif last is not None and now - last > DAY_US:
            self._ledger.maintain(partial(_set_reading, now))

    def release(self) -> None:
        """Take the clock to be right, and the store to be in use."""

        def clear(draft: Draft) -> None:
            now = self._ledger.clock_us()
            with self._observing:
                self._jump, self._lead_us = b"", now - _steady_us()
            draft.set_setting(Setting.CLOCK_JUMP, b"")
            draft.set_setting(Setting.UNWRITTEN_BACKUP, b"")
            _set_reading(now, draft)

        self._ledger.maintain(clear)

    def _observe(self, clock_us: int) -> None:
        """A clock that goes back and then returns has not jumped."""
        with self._observing:
            lead_us = clock_us - _steady_us()
            if (gained_us := lead_us - self._lead_us) > _STEP_MOST_US and not self._jump:
                self._jump = f"The clock jumped forward by {gained_us / 1e6:,.0f} seconds".encode()
            self._lead_us = max(self._lead_us, lead_us)

    def _last_reading(self) -> int | None:
        saved = self._ledger.setting(Setting.CLOCK_READING)
        readings = (self._ledger.durable.clock, None if saved is None else int.from_bytes(saved, signed=True))
        return max((each for each in readings if each is not None), default=None)


def _set_reading(clock_us: int, draft: Draft) -> None:
    draft.set_setting(Setting.CLOCK_READING, clock_us.to_bytes(8, signed=True))
