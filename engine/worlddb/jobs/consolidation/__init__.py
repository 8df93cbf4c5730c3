"""Consolidation: extraction, inference, contradictions, summaries and merge proposals."""
