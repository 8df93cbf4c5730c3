"""A standby: what its primary sends, what it does with that, and its promotion."""
