"""What happened, and what held when: storage, records, the log and its Merkle tree."""
