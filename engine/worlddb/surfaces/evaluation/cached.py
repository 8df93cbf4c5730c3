"""An embedder that keeps its passages' vectors in a file, so that a set is embedded once and scored many times."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worlddb.models.embedders import make_embedder
from worlddb_ledger import InvalidInput


class CachedEmbedder:
    """Questions always go to the model. A file serves one model."""

    def __init__(self, model: object, file: Path) -> None:
        self._model, self._file = make_embedder(model), file
        self.name, self.reads_whole = self._model.name, self._model.reads_whole
        try:
            with closing(sqlite3.connect(file, timeout=60)) as cache, cache:
                cache.execute("create table if not exists vectors(digest blob primary key, vector blob)")
                cache.execute("create table if not exists model(name text)")
                cache.execute("insert into model select ? where not exists (select * from model)", (self.name,))
                (owner,) = cache.execute("select name from model").fetchone()
        except sqlite3.Error as error:
            raise InvalidInput(f"Cannot use {file} as a cache: {error}. Name a new file.") from None
        if owner != self.name:
            raise InvalidInput(f"The cache {file} holds vectors of {owner}. Name another file for {self.name}.")

    def encode_document(self, texts: Sequence[str]) -> NDArray[np.float32]:
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        with closing(sqlite3.connect(self._file, timeout=60)) as cache, cache:
            rows = (cache.execute("select * from vectors where digest = ?", (each,)).fetchone() for each in digests)
            found: dict[bytes, bytes] = dict(filter(None, rows))
            missing = {digest: text for digest, text in zip(digests, texts, strict=True) if digest not in found}
            made = zip(missing, self._model.embed_passages(list(missing.values())), strict=True)
            found |= {digest: vector.tobytes() for digest, vector in made}
            cache.executemany("insert or ignore into vectors values (?, ?)", [(each, found[each]) for each in missing])
        return np.stack([np.frombuffer(found[digest], np.float32) for digest in digests])

    def encode_query(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._model.embed_queries(texts)
