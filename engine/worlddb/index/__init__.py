"""Projections of the ledger that make it searchable. All of them can be deleted and rebuilt."""
