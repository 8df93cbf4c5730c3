"""The one interface through which a question and passages become relevance scores.

A pair over the model's length limit is cut, the longer text first. The sigmoid of a sentence-transformers object is
undone, since scores are log-odds.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from worlddb.models.files import ModelFiles, locate, model_files
from worlddb.models.objects import name_of
from worlddb.models.runtime import LoadedModel, fill_rows, loading, running
from worlddb.models.torch_models import PREFIX, TorchCrossEncoder
from worlddb_ledger import InvalidInput, Unavailable

__all__ = ["Reranker", "make_reranker"]

_REMEDY = "Pass a cross-encoder's hub name or folder as the reranker, or do without one with reranker=None."


class Reranker(Protocol):
    """Safe to share between threads. It raises `Unavailable` when the model cannot be used."""

    def score(self, question: str, passages: Sequence[str]) -> NDArray[np.float32]:
        """Return each passage's relevance as log-odds."""


def make_reranker(spec: object, device: str = "auto") -> Reranker:
    """Return the reranker for a hub name, a folder or an object, without loading or fetching anything."""
    if isinstance(spec, _OnnxReranker | _ObjectReranker):
        return spec
    if isinstance(spec, str) and spec.startswith(PREFIX):
        return _ObjectReranker(TorchCrossEncoder(spec, device))
    if isinstance(spec, str | os.PathLike):
        return _OnnxReranker(*locate(spec, "reranker"))
    return _ObjectReranker(spec)


class _OnnxReranker:
    """A cross-encoder named on the hub or kept in a folder. After a failure, the next call tries again."""

    def __init__(self, name: str, source: Literal["hub", "folder"]) -> None:
        self._name = name
        self._source = source
        self._model: _CrossEncoder | None = None

    def score(self, question: str, passages: Sequence[str]) -> NDArray[np.float32]:
        scores = np.empty(len(passages), np.float32)
        if not passages:
            return scores
        model = self._model or self._load()
        with running(self._name):
            fill_rows(scores, lambda row: model.run("logits", question, passages[row])[0])
        return _checked(scores, len(passages), self._name)

    def _load(self) -> "_CrossEncoder":
        with loading(self._name, _REMEDY):
            if self._model is None:
                self._model = _CrossEncoder.shared(self._name, model_files(self._name, self._source))
            return self._model


class _CrossEncoder(LoadedModel):
    def __init__(self, files: ModelFiles, digest: str) -> None:
        super().__init__(files, digest)
        if "logits" not in self.outputs or self.run("logits", "test", "test").shape != (1,):
            raise ValueError("it does not give one logit for a pair of texts, so it is not a reranking model")


class _ObjectReranker:
    """Wraps sentence-transformers' `predict`, or a callable of a question and passages."""

    def __init__(self, model: Any) -> None:
        self._score = _method_of(model)
        self._name = name_of(model)

    def score(self, question: str, passages: Sequence[str]) -> NDArray[np.float32]:
        if not passages:
            return np.empty(0, np.float32)
        try:
            output = self._score(question, list(passages))
            if inspect.iscoroutine(output):
                output.close()
                raise TypeError("it is asynchronous, and a reranker must return its scores")
            scores = np.array(list(output) if isinstance(output, Iterator) else output, np.float32)
        except Unavailable:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Unavailable(f"The reranker {self._name} failed ({cause}). Fix it and call again.") from error
        return _checked(scores, len(passages), self._name)


def _method_of(model: Any) -> Callable[[str, list[str]], Any]:
    def predict(question: str, passages: list[str]) -> Any:
        scores = model.predict([(question, passage) for passage in passages])
        # sentence-transformers turns most models' log-odds into probabilities. Before 4.0 it used the second name.
        activation = getattr(model, "activation_fn", getattr(model, "default_activation_function", None))
        if type(activation).__name__ != "Sigmoid":
            return scores
        chances = np.clip(np.asarray(scores, np.float64), 1e-7, 1 - 1e-7)
        return np.log(chances / (1 - chances))

    if isinstance(model, type):
        raise InvalidInput(f"reranker is the class {model.__name__}. Pass an instance of it.")
    if callable(getattr(model, "predict", None)):
        return predict
    if callable(model):
        function: Callable[[str, list[str]], Any] = model
        return function
    raise InvalidInput(
        f"reranker cannot be {type(model).__name__}. Pass a hub name, a folder, None, a function of a question and "
        "a list of passages, or an object with predict."
    )


def _checked(scores: NDArray[np.float32], count: int, name: str) -> NDArray[np.float32]:
    if scores.shape not in ((count,), (count, 1)):
        problem = f"the shape {scores.shape} for {count} passage(s)"
    elif not np.isfinite(scores).all():
        problem = "a NaN or an infinity"
    else:
        return scores.ravel()
    raise Unavailable(f"The reranker {name} returned {problem}. It must return one finite number for each passage.")
