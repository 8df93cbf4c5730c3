"""sentence-transformers models and torch tensors, with the real libraries. `make test-torch` runs these."""

import numpy as np
import pytest

import worlddb
from worlddb.models.embedders import make_embedder
from worlddb.models.rerankers import make_reranker

MODEL = "torch:sentence-transformers/all-MiniLM-L6-v2"
NOTES = ["The spare key is under the blue pot.", "Nia is allergic to hazelnuts.", "Half a pair \ud83d and a NUL \0."]


@pytest.mark.torch
def test_a_store_remembers_its_torch_model(path):
    with worlddb.open(path, embedder=MODEL) as db:
        db.world("a").add(NOTES)
    with worlddb.open(path) as db:
        assert (db.stats().embedder, db.stats().dimensions) == (MODEL, 384)
        assert db.world("a").search("Which food harms her?", lanes=["vectors"])[0].text == NOTES[1]


@pytest.mark.torch
def test_it_embeds_as_the_onnx_export_does_and_its_folder_is_the_same_model(tmp_path):
    model = make_embedder(MODEL)
    assert (
        np.vecdot(model.embed_passages(NOTES), make_embedder("Xenova/all-MiniLM-L6-v2").embed_passages(NOTES)).min()
        > 0.97
    )
    model._loaded().save(str(tmp_path))
    assert make_embedder(f"torch:{tmp_path}").digest() == model.digest()


@pytest.mark.torch
def test_e5_gets_its_prompts():
    model = make_embedder("torch:intfloat/e5-small-v2")
    plain = model._loaded().encode(["query: a key", "passage: a key"], normalize_embeddings=True)
    assert np.allclose([model.embed_queries(["a key"])[0], model.embed_passages(["a key"])[0]], plain, atol=1e-5)


@pytest.mark.torch
def test_a_cross_encoder_gives_log_odds():
    scores = make_reranker("torch:cross-encoder/ms-marco-MiniLM-L6-v2").score("Where is the spare key?", NOTES)
    assert scores[0] > 1 and scores[1] < -1


@pytest.mark.torch
def test_running_out_of_gpu_memory_falls_back(monkeypatch, caplog):
    import torch

    model = make_embedder(MODEL)
    expected, move = model.embed_queries(NOTES), model._loaded().to

    def to(device):
        if device == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return move(device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(model._loaded(), "to", to)
    assert np.allclose(model.embed_queries(NOTES), expected, atol=1e-3) and "ran out of memory" in caplog.text


@pytest.mark.torch
def test_tensors_are_vectors(db):
    import torch

    db.world("a").add(["east", "north"], vectors=torch.eye(2, dtype=torch.bfloat16, requires_grad=True))
    assert db.world("a").search(vector=torch.tensor([[1, 9], [0, 0]]).T[:, 0])[0].text == "north"
    with pytest.raises(worlddb.InvalidInput, match="array of numbers"):
        db.world("a").search(vector=torch.ones(2).to_sparse())


def test_a_model_that_cannot_be_loaded_names_the_extra_and_stores_nothing(path):
    with worlddb.open(path, embedder="torch:./no such folder") as db:
        with pytest.raises(worlddb.Unavailable, match=r"no such folder.*worlddb\[torch\]"):
            db.world("a").add(NOTES)
        assert db.world("a").count() == 0
