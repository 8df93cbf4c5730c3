"""Proofs, world hashes, and the audits that check the ledger against its log."""
