"""Embeds through an object of the caller's, and checks what comes back."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from worlddb.inputs.values import as_array, as_vectors, check_directions, clean_text
from worlddb_ledger import InvalidInput, Unavailable

_Embed = Callable[[list[str]], Any]
# For the model's markers, and a prompt such as "passage: ".
_PROMPT_TOKENS = 8


class ObjectEmbedder:
    """Wraps `embed`, LangChain's `embed_documents`, sentence-transformers' `encode`, or a plain callable."""

    source: Literal["object"] = "object"

    def __init__(self, model: object) -> None:
        self._passages, self._queries = _methods_of(model)
        self.name = name_of(model)
        self._dimensions = _stated_dimensions(model)
        self._model: Any = model

    def dimensions(self) -> int | None:
        return self._dimensions

    def digest(self) -> None:
        return None

    def reads_whole(self, passage: str) -> bool:
        try:
            own = getattr(self._model, "reads_whole", None)
            return bool(own(passage)) if callable(own) else within_limit(self._model, passage)
        except Exception as error:
            raise Unavailable(f"The embedder {self.name} cannot measure a text ({error!r}). Fix it.") from error

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._run(self._passages, texts)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._run(self._queries, texts)

    def _run(self, embed: _Embed, texts: Sequence[str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self._dimensions or 0), np.float32)
        try:
            output = embed(list(texts))
            if inspect.iscoroutine(output):
                output.close()
                raise TypeError("it is asynchronous, and an embedder must return its vectors")
            output = as_array(list(output) if isinstance(output, Iterator) else output)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Unavailable(f"The embedder {self.name} failed ({cause}). Fix it and call again.") from error
        vectors = unit_rows(output, self.name)
        if vectors.shape != (len(texts), self._dimensions or vectors.shape[1]):
            raise Unavailable(
                f"The embedder {self.name} returned the shape {output.shape} for {len(texts)} text(s). "
                f"It must return one row of {self._dimensions or 'equally many'} numbers for each."
            )
        self._dimensions = vectors.shape[1]
        return vectors


def within_limit(model: Any, passage: str) -> bool:
    """For a model that has a limit and a tokenizer, as those of sentence-transformers do. Any other is trusted."""
    limit, tokenizer = getattr(model, "max_seq_length", None), getattr(model, "tokenizer", None)
    if not isinstance(limit, int) or not callable(tokenize := getattr(tokenizer, "tokenize", None)):
        return True
    return len(tokenize(clean_text(passage))) + _PROMPT_TOKENS <= limit


def unit_rows(output: NDArray[Any], name: str) -> NDArray[np.float32]:
    """Return a model's output with each row scaled to length 1, or raise `Unavailable` if one cannot be."""
    try:
        vectors = as_vectors(output, what := f"the output of the embedder {name}")
        check_directions(vectors, what)
    except InvalidInput as error:
        raise Unavailable(f"Embedding failed. {error}") from error
    # Row by row, so that not even the rounding depends on the other rows.
    for row in vectors:
        row /= np.linalg.norm(row)
    return vectors


def _methods_of(model: Any) -> tuple[_Embed, _Embed]:
    """Return the functions that embed passages and queries."""

    def has(method: str) -> bool:
        return callable(getattr(model, method, None))

    if isinstance(model, type):
        raise InvalidInput(f"embedder is the class {model.__name__}. Pass an instance of it.")
    if has("embed_documents") and has("embed_query"):
        return model.embed_documents, lambda texts: [model.embed_query(text) for text in texts]
    if has("encode_document") and has("encode_query"):
        return model.encode_document, model.encode_query
    for method in ("embed", "embed_documents", "encode"):
        if has(method):
            return getattr(model, method), getattr(model, method)
    if callable(model):
        return model, model
    raise InvalidInput(
        f"embedder cannot be {type(model).__name__}. Pass a hub name, a folder, None, a function of a list of "
        "strings, or an object with embed, embed_documents or encode."
    )


def name_of(model: object) -> str:
    for attribute in ("name", "model_name", "model"):
        if isinstance(name := getattr(model, attribute, None), str) and name:
            return name
    named: Any = model if inspect.isroutine(model) else type(model)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"


def _stated_dimensions(model: object) -> int | None:
    for attribute in ("dimensions", "dimension", "get_embedding_dimension", "get_sentence_embedding_dimension"):
        try:
            stated = getattr(model, attribute, None)
            stated = stated() if callable(stated) else stated
        except Exception as error:
            raise Unavailable(f"The embedder's {attribute} failed ({error!r}). Fix it and call again.") from error
        if isinstance(stated, int | np.integer) and stated > 0:
            return int(stated)
    return None
