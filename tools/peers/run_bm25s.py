"""bm25s with its numba back end, stemming and stop words. A search includes splitting the query."""

import bm25s
import Stemmer
from bm25s.tokenization import Tokenizer

from .data import K
from .measuring import folder_bytes, timed, warm_latencies


def measure(data, folder, options):
    yield "about", "numba back end, in memory; returns row numbers only"
    tokenizer = Tokenizer(stemmer=Stemmer.Stemmer("english"), stopwords="en")
    index = bm25s.BM25(backend="numba")

    def load():
        index.index(tokenizer.tokenize(data.texts, return_as="tuple", show_progress=False), show_progress=False)
        index.save(folder, show_progress=False)

    def search(number):
        tokens = tokenizer.tokenize([data.questions[number]], update_vocab=False, show_progress=False)
        return index.retrieve(tokens, k=K, show_progress=False)

    yield "load_s", timed(load)
    yield "disk_bytes", folder_bytes(folder)
    yield "bm25", warm_latencies(search)[0]
