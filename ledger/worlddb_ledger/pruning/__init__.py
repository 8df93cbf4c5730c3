"""Deletes from the old end of the log all that nothing needs any more."""
