"""The first step of every read: which nodes it may return."""
