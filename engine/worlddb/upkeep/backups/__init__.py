"""Incremental backups, which share the pieces that have not changed."""
