"""Packs that answer no one question: what matters about someone, and what has changed."""
