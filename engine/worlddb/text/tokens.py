"""Estimates how many tokens a language model will count in a text, with no tokenizer."""


def estimate_tokens(text: str) -> int:
    """Return an estimate that errs high."""
    return -(-len(text.encode(errors="replace")) // 3)
