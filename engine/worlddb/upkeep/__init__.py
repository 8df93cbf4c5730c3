"""Work on a store as a whole: proofs, checking, purging, copying and embedding again."""
