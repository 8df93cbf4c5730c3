"""The write path: extract, resolve, reconcile, commit."""
