"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# The step under way, how much of it is done, and its whole.
OnProgress = Callable[[str, int, int], object]


def no_progress(step: str, done: int, total: int) -> None:
    pass
