"""Runs an ONNX text model on the CPU, loading it once for the whole process."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from worlddb.inputs.values import clean_text
from worlddb.models.conversion import converted
from worlddb.models.files import ModelFiles, digest_of
from worlddb_ledger import Unavailable, usable_cores

_MARKERS_MAX = 8


class LoadedModel:
    """A tokenizer and its graph."""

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
        graph = converted(files.weights, digest) if files.weights.suffix == ".safetensors" else files.weights
        self._session = onnxruntime.InferenceSession(
            str(graph), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]

    @classmethod
    def shared(cls, name: str, files: ModelFiles) -> Self:
        """Return the process's one copy. Call it while `loading`."""
        # The digests are in the key, so that a folder whose model was replaced is loaded afresh.
        key = (files, digest_of(files.weights), digest_of(files.tokenizer))
        known, model = _models.get(name, (None, None))
        if known != key or not isinstance(model, cls):
            model = cls(files, key[1])
            _models[name] = key, model
        return model

    def reads_whole(self, text: str) -> bool:
        # Few tokens are shorter than a byte, and the markers are fewer than this.
        if len(text.encode(errors="replace")) + _MARKERS_MAX <= self.files.max_tokens:
            return True
        return len(self._tokenizer.encode(clean_text(text))) < self.files.max_tokens

    def run(self, output: str, text: str, pair: str | None = None) -> Any:
        """Run one text or one pair. In a batch, int8 scales would be chosen over all of it, and shift each result."""
        encoding = self._tokenizer.encode(clean_text(text), pair and clean_text(pair))
        ids = np.array([encoding.ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.array([encoding.type_ids], np.int64),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        return self._session.run([output], {name: inputs[name] for name in self._inputs})[0][0]


_models: dict[str, tuple[object, LoadedModel]] = {}
_locks: dict[str, threading.Lock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


@contextmanager
def loading(name: str, remedy: str) -> Iterator[None]:
    """Let one thread at a time fetch or load this model, and turn any failure into `Unavailable`."""
    with _locks.setdefault(name, threading.Lock()):
        try:
            yield
        except Exception as error:
            raise Unavailable(f"The model {name} cannot be loaded ({_cause(error)}). {remedy}") from error


@contextmanager
def running(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unavailable(f"The model {name} failed ({_cause(error)}). Check its files.") from error


def fill_rows(output: Any, compute: Callable[[int], Any]) -> None:
    """Set each `output[row]` to `compute(row)`, on all usable cores."""
    rows = iter(range(len(output)))

    def work() -> None:
        try:
            for row in rows:
                output[row] = compute(row)
        finally:
            # After an error or Ctrl-C, leave the other threads nothing more to do.
            for _ in rows:
                pass

    others = min(len(output), usable_cores()) - 1
    if others < 1:
        work()
        return
    # A pool for each call: a small call never queues behind a large one, and no thread is lost to a fork.
    with ThreadPoolExecutor(others, "worlddb-model") as pool:
        futures = [pool.submit(work) for _ in range(others)]
        work()
        for future in futures:
            future.result()


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    return text if text and not isinstance(error, LookupError) else repr(error)
