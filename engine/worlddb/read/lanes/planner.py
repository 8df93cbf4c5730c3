"""Chooses how to search a set of vectors, from how many of them pass the filter."""

from worlddb.index.vectors.ann import Coverage
from worlddb_kernels.calibration import RECALL_WANTED, Setting

# Up to this many numbers, a scan of the floats is about as quick as estimating from the codes and rescoring.
_EXACT_SCAN_FLOATS = 384 * 512

# The proposals must hold this much of the eligible nodes that they would if the `k`th lay at the calibrated depth.
_FILLED_SHARE = 0.7


def uses_codes(plan: str, selected: int, dimensions: int, k: int) -> bool:
    """Whether nodes that no index serves are estimated from their codes first, or all scanned."""
    if plan == "codes":
        return selected > 0
    return plan != "exact" and selected > max(_EXACT_SCAN_FLOATS // min(dimensions, 384), 8 * k)


def choose_setting(plan: str, coverage: Coverage, selected: int, k: int) -> Setting | None:
    """Return how to search an index that holds `selected` eligible nodes, or None if it should not be used."""
    # The index is searched with no filter, so the fewer rows pass, the deeper lies the `k`th that does.
    depth = k * max(1, coverage.rows / selected)
    deep_enough = [each for each in coverage.settings if each.depth >= depth]
    # A deeper setting proposes more, so it may keep recall where a shallow one could not.
    setting = next((each for each in deep_enough if each.recall >= RECALL_WANTED), None)
    if plan != "auto":
        return setting or next(iter(deep_enough), coverage.settings[-1])
    return setting if setting is not None and setting.cost < selected else None


def is_enough(setting: Setting, eligible_found: int, k: int) -> bool:
    """Too few means that the filter follows topic and the query lies elsewhere, where recall was never measured."""
    return eligible_found >= max(k, _FILLED_SHARE * k * setting.proposals / setting.depth)
