"""Benchmarks, run by asv through the public API. docs/performance.md gives the command."""
