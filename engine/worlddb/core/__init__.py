"""An open store, and the snapshot of it that a read gets."""
