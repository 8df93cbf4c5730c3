"""Shows facts in the terminal: a state, and a history as a row for each period, on one time axis."""

from collections.abc import Sequence
from datetime import date, datetime

from rich.console import Console
from rich.text import Text

from worlddb.results import Entity, FactValue, Period, State, Status
from worlddb.surfaces.cli.output import label
from worlddb.surfaces.cli.views import show_time

_NAME_CELLS = 24
_BAR_CELLS = (12, 48)
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
# The share of the axis that is kept after the last known time, for the periods that go on.
_OPEN_SHARE = 0.15


def show_value(value: FactValue) -> str:
    if isinstance(value, Entity):
        return f"{value.name} ({value.kind})" if value.kind else value.name
    return value.isoformat() if isinstance(value, date) else str(value)


def show_state(console: Console, state: State) -> None:
    if state.status is Status.SUPPORTED:
        console.print(label(", ".join(map(show_value, state.values)), "bold green"))
    else:
        console.print(f"{state.status} ({state.reason})", style="bold yellow")


def show_history(console: Console, periods: Sequence[Period]) -> None:
    names = [label(show_value(period.value), "bold") for period in periods]
    spans = [f"{_day(each.valid_from)} to {_day(each.valid_to) if each.valid_to else 'open'}" for each in periods]
    name_cells = min(_NAME_CELLS, max(name.cell_len for name in names))
    cells = min(max(console.width - name_cells - max(map(len, spans)) - 5, _BAR_CELLS[0]), _BAR_CELLS[1])
    times = [time for period in periods for time in (period.valid_from, period.valid_to) if time is not None]
    first, length_s = min(times), (max(times) - min(times)).total_seconds() or 1.0
    scale = cells * (1 - _OPEN_SHARE * any(period.valid_to is None for period in periods)) / length_s
    colours: dict[str, str] = {}
    for period, name, span in zip(periods, names, spans, strict=True):
        start = min(round((period.valid_from - first).total_seconds() * scale), cells - 1)
        if period.valid_to is None:
            bar = "█" * (cells - start - 1) + "▶"
        else:
            bar = "█" * max(round((period.valid_to - first).total_seconds() * scale) - start, 1)
        colour = colours.setdefault(name.plain, _COLOURS[len(colours) % len(_COLOURS)])
        name.truncate(name_cells, overflow="ellipsis", pad=True)
        rest = "·" * (cells - start - len(bar))
        console.print(Text.assemble(name, "  ", ("·" * start, "dim"), (bar, colour), (rest, "dim"), "  ", span))


def _day(time: datetime) -> str:
    return show_time(time).removesuffix(" 00:00Z")
