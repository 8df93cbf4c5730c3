"""A standby's first copy of the primary's ledger, a page at a time. It is made again when commits will not do."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, count, groupby, takewhile
from pathlib import Path

import msgspec

from worlddb.core.store import Store
from worlddb.upkeep.standby.messages import PAGE, GetPage, Page
from worlddb_ledger import (
    LIGHT,
    Family,
    Folder,
    Ledger,
    Tip,
    Unavailable,
    check_sound,
    copy_rows,
    decode,
    encode,
    frozen_reader,
    rows_to_copy,
    sharing_gil,
    sync_logs,
    write_aside,
)

_PAGE_BYTES = 4 << 20
# A copy holds files open, and with them whatever is erased meanwhile.
_IDLE_S, _COPIES_MAX = 60.0, 4
_TIP = msgspec.msgpack.Decoder(Tip)


class _Copy:
    def __init__(self, key: tuple[Path, str]) -> None:
        self._key, self._pages, self._lock = key, _pages(key[0]), threading.Lock()
        self._last = -1, b""
        self._timer: threading.Timer | None = None

    def page(self, number: int) -> bytes:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            try:
                if number == self._last[0] + 1:
                    self._last = number, next(self._pages, b"")
            finally:
                self._timer = threading.Timer(_IDLE_S, self._drop)
                self._timer.daemon = True
                self._timer.start()
            if number != self._last[0] or not self._last[1]:
                raise _lost()
            if not PAGE.decode(self._last[1]).family:
                _copies.pop(self._key, None)
            return self._last[1]

    def _drop(self) -> None:
        with self._lock:
            _copies.pop(self._key, None)
            self._pages.close()


_copies: dict[tuple[Path, str], _Copy] = {}


def send_page(store: Store, request: GetPage) -> bytes:
    key = store.ledger.folder.ledger, request.name
    if key not in _copies and not request.page:
        if len(_copies) >= _COPIES_MAX:
            raise Unavailable(f"The primary is sending {_COPIES_MAX} copies already. Try again in a minute.")
        _copies[key] = _Copy(key)
    if (copy := _copies.get(key)) is None:
        raise _lost()
    return copy.page(request.page)


def _lost() -> Unavailable:
    return Unavailable("The primary restarted during the copy, or waited too long for the standby. Try again.")


def _pages(folder: Path) -> Generator[bytes, None, None]:
    with frozen_reader(folder) as reader:
        # The standby must have no commit that a power loss could take from the primary.
        sync_logs(folder)
        tip = msgspec.Raw(encode(reader.last_tip()))
        for family, rows in rows_to_copy(reader):
            page, size = [], 0
            for row in sharing_gil(rows, LIGHT):
                page.append(row)
                if (size := size + len(row[0]) + len(row[1])) >= _PAGE_BYTES:
                    yield encode(Page(tip, family, page))
                    page, size = [], 0
            yield encode(Page(tip, family, page))
    yield encode(Page(tip, None, []))


def fetch_copy(folder: Folder, fetch: Callable[[int], bytes], finish: Callable[[Ledger], None]) -> None:
    """Leave the copy, checked against its own log, in the store's scratch folder."""
    first = decode(fetch(0), PAGE)
    pages = takewhile(lambda page: page.family, chain([first], (decode(fetch(each), PAGE) for each in count(1))))

    def families() -> Iterator[tuple[Family, Iterable[tuple[bytes, bytes]]]]:
        for family, own in groupby(pages, lambda page: page.family or Family.LOG):
            yield family, chain.from_iterable(page.rows for page in own)

    def copy(target: Ledger) -> None:
        copy_rows(families(), decode(first.tip, _TIP), target)
        finish(target)

    write_aside(folder, copy, check_sound)
