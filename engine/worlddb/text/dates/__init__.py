"""Resolves the dates that a text mentions, against the time at which it was said."""

from worlddb.text.dates.scan import DateRange, date_ranges

__all__ = ["DateRange", "date_ranges"]
