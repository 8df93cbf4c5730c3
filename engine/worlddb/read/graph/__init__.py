"""Edges and graph queries."""
