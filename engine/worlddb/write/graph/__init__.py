"""Linking and unlinking, through the rules of each edge type."""
