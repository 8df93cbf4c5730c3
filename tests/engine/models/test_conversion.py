"""Safetensors models: the converted graph against a plain forward pass, its cache, and each way to fail."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from blake3 import blake3
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from worlddb.models.embedders import make_embedder
from worlddb.models.hub import fetch
from worlddb.models.rerankers import make_reranker
from worlddb_ledger.errors import Unavailable

pytestmark = pytest.mark.long

E5 = "intfloat/e5-small-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "Where is the spare key?"
TEXTS = ["The spare key is in the shed.", "Tungsten melts at 3,422 degrees.", "I keep losing my keys. " * 8]


def safetensors_only(name, folder):
    """The hub may also have ONNX files for the model, and those would be preferred."""
    folder.mkdir()
    for file in ("model.safetensors", "config.json", "tokenizer.json"):
        (folder / file).symlink_to(fetch(name, None, file))
    return folder


def plain_model(folder):
    """The plain twin: BERT in floating point. It returns the token states, or the logit for a pair."""
    tensors = {name.removeprefix("bert."): each for name, each in load_file(folder / "model.safetensors").items()}
    config = json.loads((folder / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()

    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config["layer_norm_eps"])
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    def attend(name, x):
        query, key, value = (
            linear(f"{name}.{part}", x).reshape(len(x), config["num_attention_heads"], -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / math.sqrt(key.shape[2])
        shares = np.exp(scores - scores.max(2, keepdims=True))
        return (shares / shares.sum(2, keepdims=True) @ value).swapaxes(0, 1).reshape(x.shape)

    def run(*texts):
        tokens = tokenizer.encode(*texts)
        ids = {"word": tokens.ids, "token_type": tokens.type_ids, "position": range(len(tokens))}
        x = norm("embeddings", sum(tensors[f"embeddings.{kind}_embeddings.weight"][ids[kind]] for kind in ids))
        for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
            attended = linear(f"{layer}.attention.output.dense", attend(f"{layer}.attention.self", x))
            x = norm(f"{layer}.attention.output", x + attended)
            wide = linear(f"{layer}.intermediate.dense", x)
            wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
            x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
        return x if len(texts) == 1 else linear("classifier", np.tanh(linear("pooler.dense", x[0])))[0]

    return run


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache" / "models"


@pytest.fixture
def small(tmp_path):
    """The first layer of a real model."""
    folder = safetensors_only(CROSS_ENCODER, tmp_path / "small")
    configure(folder, num_hidden_layers=1, architectures=["BertModel"])
    return folder


def configure(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.unlink()
    path.write_text(json.dumps(config))


def test_e5_equals_the_plain_twin_with_its_prompts(tmp_path):
    folder = safetensors_only(E5, tmp_path / "e5-small-v2")
    embedder, plain = make_embedder(folder), plain_model(folder)
    for text in TEXTS[:2]:
        twins = np.array([plain(prompt + text).mean(0) for prompt in ("query: ", "passage: ", "")])
        twins /= np.linalg.norm(twins, axis=1, keepdims=True)
        for own, embed in enumerate((embedder.embed_queries, embedder.embed_passages)):
            cosines = twins @ embed([text])[0]
            assert cosines.argmax() == own
            assert cosines[own] > 0.99
    assert embedder.digest() == blake3((folder / "model.safetensors").read_bytes()).hexdigest()


def test_a_cross_encoder_equals_the_plain_twin(tmp_path):
    folder = safetensors_only(CROSS_ENCODER, tmp_path / "model")
    plain = plain_model(folder)
    expected = [plain(QUESTION, text) for text in TEXTS]
    np.testing.assert_allclose(make_reranker(folder).score(QUESTION, TEXTS), expected, atol=0.4)


def test_a_conversion_is_kept_by_its_weights_and_settings(small, cache):
    first = make_embedder(small)
    vectors = first.embed_passages(TEXTS)
    (kept,) = cache.iterdir()
    assert kept.name.startswith(first.digest())
    written = kept.stat().st_mtime_ns
    moved = small.rename(small.with_name("moved"))
    np.testing.assert_array_equal(make_embedder(moved).embed_passages(TEXTS), vectors)
    assert [path.stat().st_mtime_ns for path in cache.iterdir()] == [written]
    configure(moved, num_hidden_layers=2)
    assert not np.allclose(make_embedder(moved.rename(small.with_name("deeper"))).embed_passages(TEXTS), vectors)


def test_a_failed_write_leaves_nothing_and_is_tried_again(small, cache, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    embedder = make_embedder(small)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="No space left"):
        patch.setattr(os, "fsync", full)
        embedder.embed_passages(["a"])
    assert list(cache.iterdir()) == []
    assert embedder.embed_passages(["a"]).shape == (1, 384)


def test_half_precision_and_the_first_names_for_norms(small):
    expected = make_embedder(small).embed_passages(TEXTS)
    weights = small / "model.safetensors"
    older = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.astype(np.float16)
        for name, tensor in load_file(weights).items()
        if "embeddings" in name or ".layer.0." in name
    }
    weights.unlink()
    save_file(older, weights)
    assert (make_embedder(small).embed_passages(TEXTS) * expected).sum(1).min() > 0.999


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mpnet"}, "model_type 'mpnet'.*only for BERT.*export"),
        ({"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"num_hidden_layers": 7}, r"lacks encoder\.layer\.6"),
        ({"architectures": ["BertForSequenceClassification"]}, "not an embedding model"),
    ],
)
def test_what_is_not_supported_is_named(small, changes, cause):
    configure(small, **changes)
    with pytest.raises(Unavailable, match=cause):
        make_embedder(small).embed_passages(["a"])


def test_without_the_extra_the_error_names_it(small, tmp_path):
    code = """
import sys
sys.modules["onnx"] = None
from worlddb.models.embedders import make_embedder
make_embedder(sys.argv[1]).embed_queries(["hello"])
"""
    environment = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code, small], env=environment, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert "Unavailable" in last
    assert "pip install 'worlddb[convert]'" in last
