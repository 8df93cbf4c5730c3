"""What a standby knows of itself and of its primary."""

import time

from pyroaring import BitMap

from worlddb.results import StandbyStatus
from worlddb_ledger import Reader, Setting


class Following:
    def __init__(self, awaited: BitMap) -> None:
        # The nodes that came as stubs, and whose erasures have yet to come.
        self.awaited = awaited
        # The primary's last commit and its horizon, when it was last heard.
        self.last_tx = self.horizon_tx = 0
        # When the primary was last asked and had nothing more.
        self.level_at: float | None = None
        self.error: str | None = None

    @classmethod
    def read(cls, reader: Reader) -> "Following | None":
        row = reader.setting(Setting.STANDBY)
        return None if row is None else cls(BitMap.deserialize(row))

    def status(self, tx: int) -> StandbyStatus:
        lag_s = None if self.level_at is None else time.monotonic() - self.level_at
        return StandbyStatus(max(0, self.last_tx - tx), lag_s, self.error)
