"""Finds a model's files, in a folder or on the Hugging Face hub, and reads how it is meant to be run.

Weights in a separate data file are not downloaded, and are no part of the digest. Sharded or pickled weights are not
read.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from blake3 import blake3

from worlddb.models import hub
from worlddb.models.conversion import check_can_convert
from worlddb.models.counting import cached_tokenizer, download_tokenizer
from worlddb_ledger import InvalidInput

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_DIMENSIONS = 384
_DEFAULT_COMMIT = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_MAX_TOKENS = 256

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx", "model.safetensors")
_TOKENIZER = "tokenizer.json"
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}
_MAX_TOKENS = 512
# These models were trained with prompts that none of their settings files state.
_E5_NAME = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}

_Find = Callable[[str], Path | None]


class Pin(NamedTuple):
    """What a store knows of its model, by which the same one is found again after its repository has changed."""

    digest: str | None = None
    revision: str | None = None
    files: tuple[str, ...] = ()


UNPINNED = Pin()

# What embedder="multilingual" stands for.
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_PIN = Pin(
    "5a37b8eae6a1199539544c5b5ff0ccebe832e9215987486777fa4fc52995576b",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    (
        "model.safetensors",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
        "1_Pooling/config.json",
        "modules.json",
        "config.json",
        _TOKENIZER,
    ),
)
_MULTILINGUAL_BYTES = 500_000_000


@dataclass(frozen=True)
class ModelFiles:
    weights: Path
    tokenizer: Path
    max_tokens: int
    pooling: str = "mean"
    pools_prompt: bool = True
    query_prompt: str = ""
    passage_prompt: str = ""
    # Whether the model has layers after pooling, which only a `sentence_embedding` output would include.
    has_head: bool = False
    lacks_pooling: bool = False
    # The hub's commit, and the files that were read, the weights first.
    revision: str | None = None
    names: tuple[str, ...] = ()


def locate(spec: str | os.PathLike[str], argument: str) -> tuple[str, Literal["hub", "folder"]]:
    """A string is a hub name when it has the form `owner/model` and no such folder exists."""
    name = os.fsdecode(spec)
    if not name.strip() or "\0" in name:
        raise InvalidInput(f"{argument} {name!r} names no model. Pass a hub name, a folder, an object or None.")
    if isinstance(spec, str) and _HUB_NAME.fullmatch(name) and not os.path.isdir(name):  # noqa: PTH112 (never raises)
        return name, "hub"
    return os.path.realpath(os.path.expanduser(name)), "folder"  # noqa: PTH111 (never raises)


def model_files(name: str, source: Literal["hub", "folder"], pin: Pin = UNPINNED) -> ModelFiles:
    if source == "folder":
        return _folder_files(name, pin)
    is_new = not hub.cached_revisions(name)
    files = hub_files(name, pin)
    # The hub has just answered, so this cannot hold up a machine that is offline. Tokens can be estimated without it.
    if is_new and not cached_tokenizer():
        with suppress(Exception):
            download_tokenizer()
    return files


def _folder_files(folder: str, pin: Pin) -> ModelFiles:
    if not Path(folder).is_dir():
        raise FileNotFoundError("there is no such folder, and a hub name has the form owner/model")

    def find(file: str) -> Path | None:
        return path if (path := Path(folder, file)).is_file() else None

    return _read(folder, find, weights=_matching(find, pin))


def hub_files(name: str, pin: Pin = UNPINNED) -> ModelFiles:
    """Download what the cache lacks. A model that is all there causes no network call."""
    if name == DEFAULT_MODEL:
        names = (_WEIGHTS[0], _TOKENIZER)
        weights, tokenizer = (_require(partial(hub.fetch, name, _DEFAULT_COMMIT), file) for file in names)
        return ModelFiles(weights, tokenizer, _DEFAULT_MAX_TOKENS, revision=_DEFAULT_COMMIT, names=names)
    if pin.revision and pin.files:
        if pin.files[0].endswith(".safetensors") and not hub.cached(name, pin.revision, pin.files[0]):
            _check_before_download(name)
        fetch = partial(hub.fetch, name, pin.revision)
        # The hub may have dropped that revision, and a mirror may never have had it.
        with suppress(OSError):
            return _read(name, lambda file: _require(fetch, file) if file in pin.files else None, pin.revision)
    if pin.digest:
        for revision in hub.cached_revisions(name):
            if found := _matching(partial(hub.cached, name, revision), pin):
                return _revision_files(name, revision, found)
    # The first file settles the revision, so that all the files come from one.
    try:
        revision = _require(partial(hub.download if pin.digest else hub.fetch, name, None), _TOKENIZER).parent.name
    except ConnectionError:
        # What was downloaded by its commit is not known to the cache as the main branch.
        if not (revision := next((r for r in hub.cached_revisions(name) if hub.cached(name, r, _TOKENIZER)), "")):
            raise
    return _revision_files(name, revision, _matching(hub.Revision(name, revision).find, pin))


def _check_before_download(name: str) -> None:
    check_can_convert()
    if name == MULTILINGUAL_MODEL and (free := hub.free_bytes(name)) < _MULTILINGUAL_BYTES:
        raise OSError(
            f"it needs {_MULTILINGUAL_BYTES // 10**6} MB in the hub's cache and {free // 10**6} MB are free, "
            "so make room or set HF_HOME"
        )


def _revision_files(name: str, revision: str, weights: str | None) -> ModelFiles:
    files = hub.Revision(name, revision)
    try:
        found = _read(name, files.find, revision, weights)
    except FileNotFoundError as error:
        raise files.outage or error from None
    if files.outage and found.lacks_pooling:
        raise files.outage
    return found


def _matching(find: _Find, pin: Pin) -> str | None:
    """The file of weights that the store was written with, which may no longer be the first choice."""
    if pin.digest is None:
        return None
    return next((file for file in _WEIGHTS if (path := find(file)) and digest_of(path) == pin.digest), None)


def digest_of(path: Path) -> str:
    return blake3().update_mmap(path).hexdigest()


def is_default_cached() -> bool:
    return hub.cached(DEFAULT_MODEL, _DEFAULT_COMMIT, _WEIGHTS[0]) is not None


def unstated_prompts(name: str) -> dict[str, str]:
    return _E5_PROMPTS if _E5_NAME.fullmatch(Path(name).name) else {}


def _read(name: str, find: _Find, revision: str | None = None, weights: str | None = None) -> ModelFiles:
    found: dict[str, Path | None] = {}

    def look_for(file: str) -> Path | None:
        return found.setdefault(file, find(file))

    def settings(file: str) -> Any:
        path = look_for(file)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise ValueError(f"{file} is not JSON: {error}") from error

    tokenizer = _require(look_for, _TOKENIZER)
    config = settings("config.json")
    modules = {module["type"].rpartition(".")[2] for module in settings("modules.json")}
    pooling = settings("1_Pooling/config.json")
    library = settings("config_sentence_transformers.json")
    prompts = library.get("prompts") or {}
    if not any(prompts.values()):
        prompts = unstated_prompts(name)
    default_prompt = prompts.get(library.get("default_prompt_name"), "")
    max_tokens = settings("sentence_bert_config.json").get("max_seq_length") or min(
        settings("tokenizer_config.json").get("model_max_length") or _MAX_TOKENS,
        config.get("max_position_embeddings") or _MAX_TOKENS,
    )
    # Last, so that a download which was cut short never passes for a model with no settings.
    weights_path = _require(look_for, *([weights] if weights else _WEIGHTS))
    return ModelFiles(
        weights_path,
        tokenizer,
        int(max_tokens),
        pooling=_pooling_of(pooling),
        pools_prompt=pooling.get("include_prompt", True),
        query_prompt=prompts.get("query") or default_prompt,
        passage_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default_prompt,
        has_head=bool(modules - {"Transformer", "Pooling", "Normalize"}),
        lacks_pooling="Pooling" in modules and not pooling,
        revision=revision,
        names=tuple(file for file, path in reversed(found.items()) if path),
    )


def _pooling_of(settings: dict[str, Any]) -> str:
    flags = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if key.startswith("pooling_mode_") and on
    ]
    return str(settings.get("pooling_mode") or "+".join(_POOLINGS.get(flag, flag) for flag in flags) or "mean")


def _require(find: _Find, *choices: str) -> Path:
    for file in choices:
        if path := find(file):
            return path
    raise FileNotFoundError(f"no {' or '.join(choices)} was found under that name")
