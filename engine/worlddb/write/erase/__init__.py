"""Erasure, and all that goes with an erased node."""
