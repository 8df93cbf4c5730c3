"""Reads that only the explorer makes. Each is bounded, gives plain values, and counts as no use of a memory."""
