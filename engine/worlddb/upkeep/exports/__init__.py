"""The file that `export` writes, and the way from its lines back into a ledger."""
