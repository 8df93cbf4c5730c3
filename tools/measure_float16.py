"""Measures what storing a model's vectors as float16 costs, on a labelled set's messages and questions."""

import argparse
import json
from pathlib import Path

import numpy as np

from worlddb.models.embedders import DEFAULT_MODEL, make_embedder
from worlddb.surfaces.evaluation.sets import read_set
from worlddb_kernels import load_kernels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a folder as `worlddb eval` takes")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    histories, model, kernels = read_set(arguments.set), make_embedder(arguments.model), load_kernels("numba")
    texts = [json.loads(line)["content"] for each in histories for line in each.file.read_text().splitlines()]
    rows = model.embed_passages(texts)
    queries = model.embed_queries([question.question for each in histories for question in each.questions])
    nodes, halves = np.arange(len(rows), dtype=np.uint32), rows.astype(np.float16)
    spans, found, moved = np.stack([nodes, np.ones_like(nodes)], axis=1), 0, 0.0
    for query in queries:
        exact, rounded = (kernels.scan(each, spans, nodes, query, "cosine") for each in (rows, halves))
        found += np.count_nonzero(exact[kernels.top_k(rounded, 10)] >= exact[kernels.top_k(exact, 10)[-1]])
        moved = max(moved, float(np.abs(exact - rounded).max()))
    print(f"{len(rows):,} messages, {len(queries):,} questions: recall@10 {found / (10 * len(queries)):.4f}")
    print(f"No cosine moved by more than {moved:.6f}")


if __name__ == "__main__":
    main()
