"""Runs an ONNX embedding model on the CPU, loading it once for the whole process when it is first needed."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from worlddb.inputs.values import clean_text
from worlddb.models.files import DEFAULT_DIMENSIONS, DEFAULT_MODEL, ModelFiles, folder_files, hub_files
from worlddb.models.objects import unit_rows
from worlddb_ledger.errors import Unavailable

_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.max(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


class OnnxEmbedder:
    """A model named on the hub or kept in a folder. A failure is not remembered, so the next call tries again."""

    def __init__(self, name: str, source: Literal["hub", "folder"]) -> None:
        self.name = name
        self.source = source
        self._model: _Model | None = None

    def dimensions(self) -> int | None:
        if self._model:
            return self._model.dimensions
        return DEFAULT_DIMENSIONS if self.name == DEFAULT_MODEL else None

    def digest(self) -> str:
        if self._model:
            return self._model.digest
        with _loading(self.name):
            return _digest(self._files().weights)

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, lambda files: files.passage_prompt)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, lambda files: files.query_prompt)

    def _embed(self, texts: Sequence[str], prompt_of: Callable[[ModelFiles], str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions() or 0), np.float32)
        model = self._model or self._load()
        try:
            output = model.embed_many(texts, prompt_of(model.files))
        except Exception as error:
            raise Unavailable(f"The model {self.name} failed ({_cause(error)}). Check its files.") from error
        return unit_rows(output, self.name)

    def _files(self) -> ModelFiles:
        return hub_files(self.name) if self.source == "hub" else folder_files(self.name)

    def _load(self) -> "_Model":
        with _loading(self.name):
            if self._model is None:
                files = self._files()
                # The digests are in the key, so that a folder whose model was replaced is loaded afresh.
                key = (files, _digest(files.weights), _digest(files.tokenizer))
                if self.name not in _models or _models[self.name][0] != key:
                    _models[self.name] = key, _Model(files, key[1])
                self._model = _models[self.name][1]
            return self._model


class _Model:
    def __init__(self, files: ModelFiles, digest: str) -> None:
        # Without this, importing the runtime writes a device id and starts reporting usage.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        self.files = files
        self.digest = digest
        self._tokenizer = Tokenizer.from_file(str(files.tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(files.max_tokens)
        # A "[SEP]" in a message is text, and not the model's own marker.
        self._tokenizer.encode_special_tokens = True
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(
            str(files.weights), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = _choose_output([each.name for each in self._session.get_outputs()], files)
        self.dimensions = len(self._embed_one("test", "", 0))

    def embed_many(self, texts: Sequence[str], prompt: str) -> NDArray[np.float32]:
        skipped = len(self._tokenizer.encode(prompt).ids) - 1 if prompt and not self.files.pools_prompt else 0
        output = np.empty((len(texts), self.dimensions), np.float32)
        rows = iter(range(len(texts)))

        def work() -> None:
            try:
                for row in rows:
                    output[row] = self._embed_one(texts[row], prompt, skipped)
            finally:
                # After an error or Ctrl-C, leave the other threads nothing more to do.
                for _ in rows:
                    pass

        others = min(len(texts), _usable_cores()) - 1
        if not others:
            work()
            return output
        # A pool for each call: a small call never queues behind a large one, and no thread is lost to a fork.
        with ThreadPoolExecutor(others, "worlddb-embed") as pool:
            futures = [pool.submit(work) for _ in range(others)]
            work()
            for future in futures:
                future.result()
        return output

    def _embed_one(self, text: str, prompt: str, skipped: int) -> Any:
        # One text a run: int8 scales are chosen over the whole batch, so a vector would depend on its batch mates.
        ids = np.array([self._tokenizer.encode(prompt + clean_text(text)).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        if "position_ids" in self._inputs:
            inputs["position_ids"] = np.arange(ids.size, dtype=np.int64)[None]
        states = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0][0]
        if states.ndim == 1:
            return states
        return _POOLINGS[self.files.pooling](states if self.files.pooling == "cls" else states[skipped:])


_models: dict[str, tuple[object, _Model]] = {}
_locks: dict[str, threading.Lock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Let one thread at a time fetch or load this model, and turn any failure into `Unavailable`."""
    with _locks.setdefault(name, threading.Lock()):
        try:
            yield
        except Exception as error:
            raise Unavailable(
                f"The model {name} cannot be loaded ({_cause(error)}). Pass a folder that holds an ONNX model as the "
                "embedder, or search by words alone with embedder=None (--embedder none)."
            ) from error


def _choose_output(outputs: list[str], files: ModelFiles) -> str:
    if "sentence_embedding" in outputs:
        return "sentence_embedding"
    if files.has_head:
        raise ValueError("modules.json lists layers after pooling that the ONNX file lacks")
    if files.pooling not in _POOLINGS:
        raise ValueError(f"its pooling is {files.pooling}, and not one of {', '.join(_POOLINGS)}")
    if outputs[0] == "logits":
        raise ValueError("it gives logits, so it is not an embedding model")
    return outputs[0]


def _digest(path: Path) -> str:
    return blake3().update_mmap(path).hexdigest()


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return text if text and not isinstance(error, LookupError) else repr(error)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
