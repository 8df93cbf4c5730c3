"""Compares what a file says now with what an earlier import stored."""
