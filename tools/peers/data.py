"""Draws the rows and queries that every system gets, once, with their exact nearest neighbours."""

import json
import re
from functools import cached_property

import numpy as np

DIMENSIONS = 384
LATENT_DIMENSIONS = 64
GROUPS = 1000
QUERIES = 200
BATCH = 10_000
K = 10
# How many consecutive rows belong to one tenant, as the turns of a conversation do.
RUN = 100
WHOLE = "whole"
# A scope is one value of an integer field, which has as many values as its name says.
FIELDS = {f"{kind}_{values}": (kind, values) for kind in ("tenant", "topic") for values in (1000, 100, 10)}
SCOPES = [*FIELDS, WHOLE]


class Data:
    """A folder that `prepare` filled, memory-mapped."""

    def __init__(self, folder):
        self.folder = folder
        self.vectors, self.queries = self.array("vectors"), self.array("queries")
        self.fields = {field: self.array(field) for field in FIELDS}
        self.questions = json.loads((folder / "questions.json").read_bytes())
        self.rows = len(self.vectors)

    def array(self, name):
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    @cached_property
    def texts(self):
        return json.loads((self.folder / "texts.json").read_bytes())

    def batches(self, size=BATCH):
        return [slice(first, min(first + size, self.rows)) for first in range(0, self.rows, size)]

    def metadata(self, rows, fields=tuple(FIELDS)):
        columns = [self.fields[field][rows].tolist() for field in fields]
        return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]


def prepare(folder, rows, histories, embed=False):
    """Fill the folder, unless an earlier run did."""
    if (folder / "about.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    sentences, questions = read_sentences(histories, rows, random)
    (folder / "texts.json").write_text(json.dumps([sentences[row % len(sentences)] for row in range(rows)]))
    (folder / "questions.json").write_text(json.dumps(questions))

    run = min(RUN, rows // GROUPS)
    groups = {
        "tenant": np.repeat(random.permutation(-(-rows // run)) % GROUPS, run)[:rows],
        "topic": random.permutation(rows) % GROUPS,
    }
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float32, (rows, DIMENSIONS))
    if embed:
        queries, groups["topic"], topics = embed_all(vectors, sentences, questions)
    else:
        draw = vector_source(random)
        for first in range(0, rows, BATCH):
            vectors[first : first + BATCH] = draw(groups["topic"][first : first + BATCH])
        queries = draw(topics := random.integers(GROUPS, size=QUERIES))
    vectors.flush()
    np.save(folder / "queries.npy", queries)

    asked = {kind: random.integers(GROUPS, size=QUERIES) for kind in groups}
    # Half the queries are about their scope's topic. The rest are not, which is what defeats an index.
    asked["topic"][::2] = topics[::2]
    scores = queries @ vectors.T
    for field, (kind, values) in FIELDS.items():
        column, wanted = (numbers // (GROUPS // values) for numbers in (groups[kind], asked[kind]))
        members = (np.flatnonzero(column == value) for value in wanted)
        truth = [inside[_best(row[inside])] for row, inside in zip(scores, members, strict=True)]
        np.save(folder / f"{field}.npy", column.astype(np.int32))
        np.save(folder / f"asked_{field}.npy", wanted)
        np.save(folder / f"truth_{field}.npy", truth)
    truth = np.array([_best(row) for row in scores])
    np.save(folder / f"truth_{WHOLE}.npy", truth)
    overlap = float(np.mean(groups["topic"][truth] != topics[:, None]))
    about = {"rows": rows, "distinct_sentences": min(rows, len(sentences)), "neighbours_in_other_clusters": overlap}
    (folder / "about.json").write_text(json.dumps(about))


def embed_all(vectors, sentences, questions):
    """Fill `vectors` from the default model. Return the questions' vectors, and the topics of the rows and of those.

    A topic is a thousandth of the rows, in their order along the direction in which they vary most.
    """
    from worlddb.models.embedders import DEFAULT_MODEL, make_embedder

    if len(sentences) < len(vectors):
        raise SystemExit(f"The histories have only {len(sentences):,} sentences. Give more, or fewer rows.")
    model = make_embedder(DEFAULT_MODEL)
    for first in range(0, len(vectors), BATCH):
        vectors[first : first + BATCH] = model.embed_passages(sentences[first : min(first + BATCH, len(vectors))])
    queries = model.embed_queries(questions)
    direction = np.linalg.eigh(np.cov(vectors[:BATCH].T))[1][:, -1].astype(np.float32)
    along = vectors @ direction
    edges = np.quantile(along, np.arange(1, GROUPS) / GROUPS)
    return queries, edges.searchsorted(along), edges.searchsorted(queries @ direction)


def vector_source(random):
    """Return a function from topics to unit vectors.

    Clusters that are drawn in all 384 dimensions never overlap. So, like embeddings, these vary mostly in fewer, and
    topics come in related tens and hundreds.
    """
    numbers = np.arange(GROUPS)
    levels = [random.standard_normal((GROUPS, LATENT_DIMENSIONS), np.float32)[numbers // n] for n in (1, 10, 100)]
    centres = sum(levels) / 3**0.5
    basis = np.linalg.qr(random.standard_normal((DIMENSIONS, LATENT_DIMENSIONS), np.float32))[0].T

    def draw(topics):
        latent = centres[topics] + 1.2 * random.standard_normal((len(topics), LATENT_DIMENSIONS), np.float32)
        rows = latent @ basis + 0.25 * random.standard_normal((len(topics), DIMENSIONS), np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    return draw


def read_sentences(histories, wanted, random):
    """Return distinct sentences, and questions that are not among them."""
    found = {}
    for path in sorted(histories.rglob("*.jsonl")):
        for line in filter(bytes.strip, path.read_bytes().splitlines()):
            parts = re.split(r"(?<=[.!?])\s+|\n+", json.loads(line).get("content") or "")
            found |= {part: None for part in map(str.strip, parts) if 20 <= len(part) <= 400 and part.isprintable()}
        if len(found) > max(2 * wanted, 50_000):
            break
    sentences = list(found)
    random.shuffle(sentences)
    questions = [sentence for sentence in sentences if sentence.endswith("?")][:QUERIES]
    if len(questions) < QUERIES or len(sentences) < 2 * QUERIES:
        raise SystemExit(f"{histories} has too little text. Give JSON Lines files of messages with a `content`.")
    held_out = set(questions)
    return [sentence for sentence in sentences if sentence not in held_out], questions


def _best(scores):
    return np.argpartition(scores, -K)[-K:]
