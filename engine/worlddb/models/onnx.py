"""Embeds with an ONNX model, which is loaded when it is first needed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from worlddb.models.counting import notice_folder
from worlddb.models.files import DEFAULT_DIMENSIONS, DEFAULT_MODEL, UNPINNED, ModelFiles, Pin, digest_of, model_files
from worlddb.models.objects import unit_rows
from worlddb.models.runtime import LoadedModel, fill_rows, loading, running

_REMEDY = (
    "Pass a folder that holds an ONNX model as the embedder, or search by words alone with embedder=None "
    "(--embedder none)."
)
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.max(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


class OnnxEmbedder:
    """A model named on the hub or kept in a folder. A failure is not remembered, so the next call tries again."""

    def __init__(self, name: str, source: Literal["hub", "folder"], pin: Pin = UNPINNED) -> None:
        self.name = name
        self.source = source
        self._pin = pin
        self._model: _Model | None = None
        if source == "folder":
            notice_folder(name)

    def pinned(self, pin: Pin) -> "OnnxEmbedder":
        return OnnxEmbedder(self.name, self.source, pin)

    def dimensions(self) -> int | None:
        if self._model:
            return self._model.dimensions
        return DEFAULT_DIMENSIONS if self.name == DEFAULT_MODEL else None

    def digest(self) -> str:
        return self.pin().digest or ""

    def pin(self) -> Pin:
        if self._model:
            files, digest = self._model.files, self._model.digest
        else:
            with loading(self.name, _REMEDY):
                files = model_files(self.name, self.source, self._pin)
                digest = digest_of(files.weights)
        if self.source == "folder":
            return Pin(digest)
        # So that the load takes these very files, whatever becomes of the hub meanwhile.
        found = Pin(digest, files.revision, files.names)
        if self._pin.digest in (None, digest):
            self._pin = found
        return found

    def reads_whole(self, passage: str) -> bool:
        model = self._model or self._load()
        with running(self.name):
            return model.reads_whole(model.files.passage_prompt + passage)

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, lambda files: files.passage_prompt)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, lambda files: files.query_prompt)

    def _embed(self, texts: Sequence[str], prompt_of: Callable[[ModelFiles], str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions() or 0), np.float32)
        model = self._model or self._load()
        with running(self.name):
            output = model.embed_many(texts, prompt_of(model.files))
        return unit_rows(output, self.name)

    def _load(self) -> "_Model":
        with loading(self.name, _REMEDY):
            if self._model is None:
                self._model = _Model.shared(self.name, model_files(self.name, self.source, self._pin))
            return self._model


class _Model(LoadedModel):
    def __init__(self, files: ModelFiles, digest: str) -> None:
        super().__init__(files, digest)
        self._output = _choose_output(self.outputs, files)
        self.dimensions = len(self._embed_one("test", 0))

    def embed_many(self, texts: Sequence[str], prompt: str) -> NDArray[np.float32]:
        skipped = len(self._tokenizer.encode(prompt).ids) - 1 if prompt and not self.files.pools_prompt else 0
        output = np.empty((len(texts), self.dimensions), np.float32)
        fill_rows(output, lambda row: self._embed_one(prompt + texts[row], skipped))
        return output

    def _embed_one(self, text: str, skipped: int) -> Any:
        states = self.run(self._output, text)
        if states.ndim == 1:
            return states
        return _POOLINGS[self.files.pooling](states if self.files.pooling == "cls" else states[skipped:])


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
