"""Converts safetensors weights to ONNX once, and keeps the result in the user's cache folder."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from uuid import uuid4

from blake3 import blake3

from worlddb_ledger import replacing

# Raise it when the graph changes, so that no older conversion is used.
_VERSION = 1
_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_NEEDS_EXTRA = "its weights are safetensors, which need the extra `convert`, so pip install 'worlddb[convert]'"


def check_can_convert() -> None:
    if missing := [module for module in ("onnx", "platformdirs", "safetensors") if not find_spec(module)]:
        raise ImportError(f"{missing[0]} is not installed: {_NEEDS_EXTRA}")


def converted(weights: Path, digest: str) -> Path:
    """Return the ONNX file for these weights and the config.json beside them."""
    settings = weights.with_name("config.json").read_bytes()
    config = json.loads(settings)
    _check_architecture(config)
    name = f"{digest}-{blake3(settings).hexdigest(8)}-{_VERSION}.onnx"
    # A folder that was made to ship brings its own.
    if (shipped := weights.with_name(name)).is_file():
        return shipped
    try:
        from platformdirs import user_cache_path

        path = user_cache_path("worlddb", appauthor=False) / "models" / name
        if path.is_file():
            return path
        from worlddb.models.bert import build_graph
    except ImportError as error:
        raise ImportError(f"{error}: {_NEEDS_EXTRA}") from error
    classifies = "BertForSequenceClassification" in (config.get("architectures") or ())
    graph = build_graph(weights, config, classifies=classifies)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Another process may be converting the same model, so the draft's name is its own.
    with replacing(path, f"{uuid4().hex}.new") as file:
        file.write(graph)
    return path


def _check_architecture(config: dict[str, Any]) -> None:
    stated = {"model_type": None, **config}
    for key, supported in _SUPPORTED.items():
        if stated.get(key, supported) != supported:
            raise ValueError(
                f"config.json has {key} {stated[key]!r}, and safetensors are read only for BERT models with "
                f"{key} {supported!r}, so export this one to ONNX"
            )
