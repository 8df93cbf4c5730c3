"""Turns what callers pass into the plain values that requests carry."""
