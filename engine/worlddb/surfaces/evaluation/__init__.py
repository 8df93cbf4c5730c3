"""Scores retrieval on labelled histories."""
