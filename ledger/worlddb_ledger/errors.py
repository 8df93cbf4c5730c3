"""The errors that callers see, each named for its remedy."""


class Error(Exception):
    """The base of every error that WorldDB raises."""


class InvalidInput(Error):
    """An argument or a file is wrong. Correct it and call again."""


class NotFound(Error):
    """No such thing is visible from this world."""


class Rejected(Error):
    """A handler or a reused key refused the write. Nothing was stored."""


class StoreLocked(Error):
    """Another process owns the store."""


class StoreCorrupt(Error):
    """The ledger is damaged. Restore it from a backup."""


class Unavailable(Error):
    """A model, an extra, a device or the disk cannot be used now. Nothing was stored."""


class OutcomeUnknown(Error):
    """The write may or may not have been stored. Retry it with the same key."""
