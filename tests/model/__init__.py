"""The model test: seeded random calls to a real store, through public names only, with its promises as invariants."""
