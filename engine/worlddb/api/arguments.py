"""Builds the parts that several requests share."""

import os
import pathlib
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from worlddb import limits
from worlddb.inputs.chat import as_role
from worlddb.inputs.values import (
    Time,
    as_count,
    as_id,
    as_json,
    as_moment,
    as_name,
    as_one_or_more,
    as_optional_moment,
    as_optional_name,
    as_text,
)
from worlddb.models.llm import LLMClient
from worlddb.models.verifiers import LLMVerifier
from worlddb.requests import Cluster, Filter, Order, Path
from worlddb.results import Head
from worlddb_ledger import InvalidInput, Moment, OnProgress

Where = Mapping[str, Any]
KnownAt = int | Time
Names = str | Iterable[str]

# A `Path` has only one of a URL's two slashes left.
_ADDRESS = re.compile(r"(?i)\s*(?:[a-z][a-z0-9+.-]+://|(?:https?|s3|gs|file):/|(?:localhost|\d+(?:\.\d+){3}):\d+/?\Z)")


def as_filter(
    world: Path,
    where: Where | None = None,
    valid_at: Time | None = None,
    known_at: KnownAt | None = None,
    type: str | None = None,
    include_superseded: bool = False,
    since: Time | None = None,
    until: Time | None = None,
    speaker: Names | None = None,
    role: Names | None = None,
    session: Names | None = None,
) -> Filter:
    return Filter(
        world,
        None if where is None else as_json(where, "where", 2 * limits.FILTER_DEPTH),
        as_optional_moment(valid_at, "valid_at"),
        as_known_at(known_at),
        as_optional_name(type, "type"),
        bool(include_superseded),
        *as_range(since, until),
        _as_names(speaker, "speaker"),
        None if role is None else tuple(map(as_role, _as_names(role, "role") or ())),
        _as_names(session, "session"),
    )


def as_range(since: Time | None, until: Time | None) -> tuple[Moment | None, Moment | None]:
    first, last = as_optional_moment(since, "since"), as_optional_moment(until, "until")
    if first and last and first.us > last.us:
        raise InvalidInput("since is after until, so no time is in the range. Swap them.")
    return first, last


def _as_names(names: Names | None, what: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    return tuple(dict.fromkeys(as_name(name, what) for name in as_one_or_more(names, what)))


def as_known_at(value: object) -> int | Moment | None:
    if isinstance(value, int | np.integer):
        return as_count(value, "known_at, as a tx,", 2**63, least=0)
    return None if value is None else as_moment(value, "known_at")


def as_query(value: object, what: str, limit: int = limits.QUERY_CHARACTERS) -> str:
    text = as_text(value, what, limit)
    if not text.strip():
        raise InvalidInput(f"{what} is empty. Give it some words.")
    return text


def as_head(value: object, what: str) -> Head:
    """A head that was kept elsewhere comes back as JSON, so a dict will do."""
    fields = value if isinstance(value, Mapping) else {name: getattr(value, name, None) for name in ("tx", "root")}
    if fields.get("tx") is None or fields.get("root") is None:
        raise InvalidInput(f"{what} must be a Head from db.head(), or a dict of its tx and root.")
    tx = as_count(fields["tx"], f"The tx of {what}", 2**63 - 1, least=0)
    return Head(tx, as_id(fields["root"], f"The root of {what}"))


def as_file_path(value: object, what: str = "path") -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise InvalidInput(f"{what} must name a file or a folder, not {value!r}.")
    if _ADDRESS.match(str(value)):
        # It is not quoted, since it may hold a password.
        raise InvalidInput(
            f"{what} is a URL, and must name a file or a folder on this machine. To reach a server from Python, call "
            "worlddb.connect(url). A command takes the server's folder."
        )
    try:
        return str(pathlib.Path(value).expanduser().absolute())
    except RuntimeError:
        raise InvalidInput(f"The home folder in {value} is unknown. Write the path out in full.") from None


def as_place(value: object, what: str) -> str:
    """Where backups are kept."""
    if not isinstance(value, str) or "://" not in value:
        return as_file_path(value, what)
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", value):
        raise InvalidInput(f"{value!r} is no place for backups. Name a folder, or s3://bucket/prefix.")
    return value


def as_keep(keep: int | None) -> int | None:
    return None if keep is None else as_count(keep, "keep")


def as_destination(path: object, to: object, keep: int | None) -> tuple[str | None, str | None, int | None]:
    """A backup's folder if it is a whole copy, or else its place and how many to keep there."""
    if path is None:
        return None, None if to is None else as_place(to, "to"), as_keep(keep)
    if to is not None or keep is not None or "://" in str(path):
        raise InvalidInput(
            "A whole copy takes a new folder, and nothing else. For S3, or to keep the last few, name the place with "
            "to= or --to instead."
        )
    return as_file_path(path), None, None


def as_order(exact: bool, fusion: str, half_life: timedelta | None, rerank: bool, plan: str = "auto") -> Order:
    if plan not in ("auto", "exact", "codes", "ivf", "hnsw") or (exact and plan not in ("auto", "exact")):
        raise InvalidInput(
            f"plan is {plan!r}. Use 'auto' or 'exact'; or, without exact=True, 'codes', 'ivf' or 'hnsw'."
        )
    if fusion not in ("context", "scores", "rank"):
        raise InvalidInput(f"fusion is {fusion!r}. Use 'context', 'scores' or 'rank'.")
    half_life_us = as_duration_us(half_life, "half_life")
    return Order(bool(exact) or plan == "exact", fusion, half_life_us, bool(rerank), plan)


def as_strictness(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 <= value <= 1:
        raise InvalidInput(f"strictness must be a number from 0 to 1, not {value!r}.")
    return float(value)


def as_counter(count_tokens: Callable[[str], int] | None) -> Callable[[str], int] | None:
    if count_tokens is None:
        return None
    if not callable(count_tokens):
        raise InvalidInput("count_tokens must be a function from a string to its number of tokens.")
    return lambda text: as_count(count_tokens(text), "What count_tokens returns", 2**63, least=0)


def as_progress(progress: OnProgress | None) -> OnProgress | None:
    if progress is not None and not callable(progress):
        raise InvalidInput(f"progress must be a function of (step, done, total), not {type(progress).__name__}.")
    return progress


def as_duration_us(value: object, what: str, *, may_be_zero: bool = False) -> int | None:
    if value is None:
        return None
    if not isinstance(value, timedelta) or not timedelta(microseconds=not may_be_zero) <= value < timedelta(3e6):
        least = "timedelta of zero or more" if may_be_zero else "positive timedelta"
        raise InvalidInput(f"{what} must be a {least}, under 3,000,000 days, not {value!r}.")
    return value // timedelta(microseconds=1)


def check_models(extractor: object, summarizer: object, verifier: object = None) -> None:
    for name, model, wanted in (
        ("extractor", extractor, "LLMExtractor(model, ...), or a function of turns, context, facts and predicates"),
        ("summarizer", summarizer, "LLMSummarizer(model, ...), or a function from a list of nodes to text"),
        ("verifier", verifier, "LLMVerifier(model, ...), or a function from a question and a pack to True or False"),
    ):
        if model is not None and (not callable(model) or isinstance(model, type)):
            raise InvalidInput(f"{name} must be a worlddb.{wanted}, not {type(model).__name__}.")
    if isinstance(verifier, LLMClient) and not isinstance(verifier, LLMVerifier):
        raise InvalidInput(f"verifier is an {type(verifier).__name__}. Give the same arguments to worlddb.LLMVerifier.")


def as_cluster(address: object, workers: object, gpus: object) -> Cluster | None:
    if address is None:
        if workers is not None or gpus:
            raise InvalidInput("ray_workers and ray_gpus need a cluster. Give its address as ray.")
        return None
    # Ray takes "local" as leave to start a cluster, with its own defaults.
    if not isinstance(address, str) or (address != "auto" and ":" not in address):
        raise InvalidInput(f"ray is {address!r}. Give a running cluster's address, such as '10.0.0.1:6379', or 'auto'.")
    if isinstance(gpus, bool) or not isinstance(gpus, int | float) or not 0 <= gpus <= 64 or (gpus > 1 and gpus % 1):
        raise InvalidInput(f"ray_gpus must be a share of one GPU, or a whole number of them, not {gpus!r}.")
    return Cluster(address, None if workers is None else as_count(workers, "ray_workers", 4096), float(gpus))


def as_model(model: object) -> object:
    """A folder becomes its whole path, which means the same in a server's process."""
    is_folder = isinstance(model, os.PathLike) or (isinstance(model, str) and os.path.isdir(model))  # noqa: PTH112
    return as_file_path(model) if is_folder else model


def as_cursor(cursor: object) -> str | None:
    return None if cursor is None else as_id(cursor, "A cursor")
