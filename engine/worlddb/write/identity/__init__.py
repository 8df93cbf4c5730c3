"""Resolves names to entities, and proposes and decides merges."""
