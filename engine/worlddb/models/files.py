"""Finds a model's files, in a folder or on the Hugging Face hub, and reads how it is meant to be run."""

import json
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

from worlddb_ledger.errors import InvalidInput

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_DIMENSIONS = 384
_DEFAULT_COMMIT = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_MAX_TOKENS = 256

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx", "model.safetensors")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}
_MAX_TOKENS = 512
# These models were trained with prompts that none of their settings files state.
_E5_NAME = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}

_Find = Callable[[str], Path | None]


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


def locate(spec: str | os.PathLike[str], argument: str) -> tuple[str, Literal["hub", "folder"]]:
    """A string is a hub name when it has the form `owner/model` and no such folder exists."""
    name = os.fsdecode(spec)
    if not name.strip() or "\0" in name:
        raise InvalidInput(f"{argument} {name!r} names no model. Pass a hub name, a folder, an object or None.")
    if isinstance(spec, str) and _HUB_NAME.fullmatch(name) and not os.path.isdir(name):  # noqa: PTH112 (never raises)
        return name, "hub"
    return os.path.realpath(os.path.expanduser(name)), "folder"  # noqa: PTH111 (never raises)


def model_files(name: str, source: Literal["hub", "folder"]) -> ModelFiles:
    return hub_files(name) if source == "hub" else _folder_files(name)


def _folder_files(folder: str) -> ModelFiles:
    if not Path(folder).is_dir():
        raise FileNotFoundError("there is no such folder, and a hub name has the form owner/model")
    return _read(folder, lambda file: path if (path := Path(folder, file)).is_file() else None)


def hub_files(name: str) -> ModelFiles:
    """Download what the cache lacks. A model that is all there causes no network call."""
    if name == DEFAULT_MODEL:
        find = partial(_fetch, name, _DEFAULT_COMMIT)
        return ModelFiles(_require(find, _WEIGHTS[0]), _require(find, "tokenizer.json"), _DEFAULT_MAX_TOKENS)
    # The first file settles the commit, so that all the files come from one.
    snapshot = _require(partial(_fetch, name, None), "tokenizer.json").parent

    def find_in_snapshot(file: str) -> Path | None:
        path = _fetch(name, snapshot.name, file)
        absence = snapshot.parents[1] / ".no_exist" / snapshot.name / file
        # The client notes an absent file there only when the hub itself says so. A mirror would be asked at each load.
        if path is None and not absence.exists():
            absence.parent.mkdir(parents=True, exist_ok=True)
            absence.touch()
        return path

    return _read(name, find_in_snapshot)


def is_default_cached() -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(DEFAULT_MODEL, _WEIGHTS[0], revision=_DEFAULT_COMMIT), str)


def unstated_prompts(name: str) -> dict[str, str]:
    return _E5_PROMPTS if _E5_NAME.fullmatch(Path(name).name) else {}


def _read(name: str, find: _Find) -> ModelFiles:
    def settings(file: str) -> Any:
        path = find(file)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise ValueError(f"{file} is not JSON: {error}") from error

    weights, tokenizer = _require(find, *_WEIGHTS), _require(find, "tokenizer.json")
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
    return ModelFiles(
        weights,
        tokenizer,
        int(max_tokens),
        pooling=_pooling_of(pooling),
        pools_prompt=pooling.get("include_prompt", True),
        query_prompt=prompts.get("query") or default_prompt,
        passage_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or default_prompt,
        has_head=bool(modules - {"Transformer", "Pooling", "Normalize"}),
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


def _fetch(name: str, commit: str | None, file: str) -> Path | None:
    """Return the file's place in the hub's cache, or None if the model has no such file."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    # The cache also remembers that a file does not exist.
    if (cached := try_to_load_from_cache(name, file, revision=commit)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    # The hub's client logs each retry to stderr. The error that we raise names the cause.
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise ConnectionError(f"{file} is not cached and cannot be downloaded: {cause}") from error
    except errors.EntryNotFoundError:
        return None
    finally:
        logger.setLevel(level)
