"""Decides whether the best candidates are evidence, and packs them for a prompt."""
