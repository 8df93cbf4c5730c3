"""The log: its entries and records, the Merkle tree over them, and a commit as it is drafted and read back."""
