"""Makes an extractor, summariser or verifier from its name, as the command takes it and gives it to a server."""

import os
import pkgutil
from typing import Any

from worlddb.models.extractors import LLMExtractor
from worlddb.models.summarizers import ExtractiveSummarizer, LLMSummarizer
from worlddb.models.verifiers import LLMVerifier
from worlddb_ledger import InvalidInput

FORMS = "openai:MODEL, anthropic:MODEL or python:MODULE:NAME"


def load_models(extractor: str | None, summarizer: str | None, base_url: str | None) -> dict[str, Any]:
    """The keywords for `open` and `consolidate`."""
    is_extractive = summarizer == "extractive"
    return {
        "extractor": _load(extractor, LLMExtractor, base_url),
        "summarizer": ExtractiveSummarizer() if is_extractive else _load(summarizer, LLMSummarizer, base_url),
    }


def load_verifier(verifier: str | None, base_url: str | None) -> Any:
    return _load(verifier, LLMVerifier, base_url)


def _load(spec: str | None, client: Any, base_url: str | None) -> Any:
    if spec is None:
        return None
    kind, _, name = spec.partition(":")
    if kind in ("openai", "anthropic"):
        # A vendor's key is never sent to another server, so that has a variable of its own.
        return client(name, api=kind, base_url=base_url, api_key=os.environ.get("WORLDDB_API_KEY"))
    if kind != "python":
        raise InvalidInput(f"The model {spec!r} has none of the forms {FORMS}.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"Cannot import {name} ({error}). Check the name, and PYTHONPATH.") from None
