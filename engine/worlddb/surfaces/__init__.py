"""The ways in that are not Python calls."""
