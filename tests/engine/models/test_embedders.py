"""Embedders: the real model from the hub and from folders, the caller's objects, and each way to fail."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from blake3 import blake3
from langchain_core.embeddings import DeterministicFakeEmbedding
from tokenizers import Tokenizer

from hubs import serving_hub
from worlddb.models.counting import TOKENIZER
from worlddb.models.embedders import DEFAULT_MODEL, make_embedder
from worlddb.models.files import hub_files
from worlddb_ledger.errors import InvalidInput, Unavailable

TEXTS = ["The spare key is in the shed.", "Tungsten melts at 3,422 degrees.", "", "备用电池", "word " * 600]
EMBED = """
import sys
from worlddb.models.embedders import make_embedder
from worlddb_ledger.errors import Unavailable
try:
    print(make_embedder(sys.argv[1]).embed_queries(["hello"]).shape)
except Unavailable as error:
    print(error)
"""


@pytest.fixture(scope="module")
def files():
    return hub_files(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def default():
    return make_embedder(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def states(files):
    """The plain twin: one text's token states, straight from the runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(files.weights, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(str(files.tokenizer))
    tokenizer.no_padding()

    def run(text, max_tokens=256):
        tokenizer.enable_truncation(max_tokens)
        ids = np.array([tokenizer.encode(text).ids])
        return session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][0]

    return run


@pytest.fixture
def folder(tmp_path, files):
    folder = tmp_path / "model"
    (folder / "1_Pooling").mkdir(parents=True)
    (folder / "model.onnx").symlink_to(files.weights)
    (folder / "tokenizer.json").symlink_to(files.tokenizer)
    return folder


@pytest.fixture
def hub(files):
    """A mirror on loopback that holds one model, under the default's name and as `acme/small`."""
    held = {"tokenizer.json": files.tokenizer.read_bytes(), "onnx/model_quantized.onnx": files.weights.read_bytes()}
    commits = {files.revision: held}
    with serving_hub({DEFAULT_MODEL: commits, "acme/small": commits}, is_mirror=True) as server:
        yield server


def run_fresh(home, code, *arguments, **variables):
    """Run `code` as a new user would: an empty home, and none of the variables that turn telemetry off."""
    home.mkdir(exist_ok=True)
    environment = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), **variables}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_the_default_equals_the_plain_twin(default, states):
    vectors = default.embed_passages(TEXTS)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, [unit(states(text).mean(0)) for text in TEXTS], atol=1e-6)
    assert (vectors @ default.embed_queries(["How do I unlock the door?"])[0]).argmax() == 0
    assert default.embed_passages([]).shape == (0, 384)


def test_a_vector_does_not_depend_on_its_batch(default):
    np.testing.assert_array_equal(default.embed_passages(TEXTS), [default.embed_passages([text])[0] for text in TEXTS])


def test_markers_and_broken_characters_are_text(default):
    marked, spelt, broken, clean = default.embed_passages(["a [SEP] b", "a [ sep ] b", "a \0\ud800 b", "a b"])
    np.testing.assert_array_equal(marked, spelt)
    np.testing.assert_array_equal(broken, clean)


def test_threads_and_embedders_share_one_loaded_model(folder):
    embedders = [make_embedder(folder) for _ in range(3)] * 2
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda embedder: embedder.embed_passages(TEXTS[:2]).tobytes(), embedders))
    assert len(set(results)) == len({id(embedder._model) for embedder in embedders}) == 1


def test_making_an_embedder_loads_nothing(tmp_path):
    code = """
import sys
from worlddb.models.embedders import DEFAULT_MODEL, make_embedder
print([(each.source, each.dimensions()) for each in map(make_embedder, [DEFAULT_MODEL, "acme/small", "./model"])])
print({"onnxruntime", "tokenizers", "huggingface_hub"} & set(sys.modules))
"""
    assert run_fresh(tmp_path, code, HF_HUB_OFFLINE="1") == "[('hub', 384), ('hub', None), ('folder', None)]\nset()"


def test_running_a_model_leaves_no_device_id_or_other_file(tmp_path, folder):
    assert run_fresh(tmp_path / "home", EMBED, folder) == "(1, 384)"
    assert list((tmp_path / "home").rglob("*")) == []


@pytest.mark.long
@pytest.mark.parametrize("name", [DEFAULT_MODEL, "acme/small"])
def test_a_model_is_fetched_once_and_then_needs_no_network(tmp_path, hub, name):
    assert run_fresh(tmp_path, EMBED, name, HF_ENDPOINT=hub.url) == "(1, 384)"
    assert hub.requests
    assert all(path.startswith((f"/{name}/resolve/", f"/{TOKENIZER}/resolve/")) for path in hub.requests)
    hub.requests.clear()
    assert run_fresh(tmp_path, EMBED, name, HF_ENDPOINT=hub.url) == "(1, 384)"
    assert hub.requests == []


def test_a_model_that_cannot_be_fetched_names_the_cause_and_the_ways_out(tmp_path, hub):
    offline = run_fresh(tmp_path, EMBED, DEFAULT_MODEL, HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="1")
    for part in (DEFAULT_MODEL, "HF_HUB_OFFLINE", "folder", "embedder=None", "--embedder none"):
        assert part in offline
    assert "no tokenizer.json was found" in run_fresh(tmp_path, EMBED, "acme/absent", HF_ENDPOINT=hub.url)


def test_a_folder_is_named_by_its_absolute_path_and_known_by_its_weights(folder, files, default, monkeypatch):
    monkeypatch.chdir(folder.parent.parent)
    embedder = make_embedder(f"{folder.parent.name}/model")
    assert (embedder.source, embedder.name, embedder.dimensions()) == ("folder", str(folder.resolve()), None)
    assert embedder.digest() == default.digest() == blake3(files.weights.read_bytes()).hexdigest()
    np.testing.assert_array_equal(embedder.embed_queries(TEXTS[:2]), default.embed_queries(TEXTS[:2]))
    assert embedder.dimensions() == 384


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode_mean_tokens": True, "include_prompt": False}, lambda states: states[3:].mean(0)),
    ],
)
def test_a_models_own_pooling_prompts_and_length_are_honoured(folder, states, settings, pool):
    prompts = {"query": "query: ", "passage": "passage: "}
    (folder / "1_Pooling/config.json").write_text(json.dumps(settings), "utf-8-sig")
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    embedder = make_embedder(folder)
    for kind, embed in (("query", embedder.embed_queries), ("passage", embedder.embed_passages)):
        np.testing.assert_allclose(embed(TEXTS[:1])[0], unit(pool(states(prompts[kind] + TEXTS[0], 8))), atol=1e-6)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model_quantized.onnx", "not a model", "model_quantized.onnx"),
        ("config.json", "{", "config.json is not JSON"),
        ("1_Pooling/config.json", '{"pooling_mode_weightedmean_tokens": true}', "pooling is weightedmean"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "layers after pooling"),
    ],
)
def test_a_bad_folder_fails_quietly_and_is_tried_again(folder, capfd, file, content, cause):
    (folder / file).write_text(content)
    embedder = make_embedder(folder)
    with pytest.raises(Unavailable, match=cause):
        embedder.embed_passages(["a"])
    assert capfd.readouterr().err == ""
    (folder / file).unlink()
    assert embedder.embed_passages(["a"]).shape == (1, 384)


def test_a_missing_folder(tmp_path):
    with pytest.raises(Unavailable, match="no such folder"):
        make_embedder(tmp_path / "absent").digest()


def by_length(texts):
    return [[len(text), 4] for text in texts]


@pytest.mark.parametrize(
    ("model", "name", "dimensions"),
    [
        (by_length, f"{__name__}.by_length", None),
        (SimpleNamespace(embed=by_length, name="mine", dimensions=2), "mine", 2),
        (SimpleNamespace(embed=lambda texts: iter(by_length(texts)), model_name="lazy"), "lazy", None),
        (SimpleNamespace(encode=by_length, get_sentence_embedding_dimension=lambda: 2), "types.SimpleNamespace", 2),
        (SimpleNamespace(encode_document=by_length, encode_query=by_length, model="pair"), "pair", None),
    ],
)
def test_objects(model, name, dimensions):
    embedder = make_embedder(model)
    assert (embedder.source, embedder.name, embedder.digest()) == ("object", name, None)
    assert embedder.dimensions() == dimensions
    np.testing.assert_allclose(embedder.embed_passages(["abc", ""]), [[0.6, 0.8], [0, 1]])
    np.testing.assert_allclose(embedder.embed_queries(["abc"]), [[0.6, 0.8]])
    assert embedder.dimensions() == 2


def test_langchain_queries_go_through_embed_query():
    class Asymmetric(DeterministicFakeEmbedding):
        def embed_query(self, text):
            return super().embed_query("query: " + text)

    embedder = make_embedder(Asymmetric(size=8))
    np.testing.assert_array_equal(embedder.embed_queries(["a"]), embedder.embed_passages(["query: a"]))


def test_the_callers_array_is_not_changed():
    kept = np.array([[3, 4]], np.float32)
    make_embedder(lambda texts: kept).embed_passages(["a"])
    assert kept.tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ([[1, 2], [np.nan, 1]], "NaN"),
        ([[1, 2], [0, 0]], "all zeros"),
        ([[1, 2]], r"shape \(1, 2\) for 2"),
        ([[1, 2, 3], [1, 2, 3]], "one row of 2"),
        ([[[1, 2]], [[1, 2]]], "shape"),
        ([[1, 2], [1]], "shape"),
        (None, "array of numbers"),
    ],
)
def test_bad_output_is_unavailable(output, cause):
    with pytest.raises(Unavailable, match=cause):
        make_embedder(SimpleNamespace(embed=lambda texts: output, dimensions=2)).embed_passages(["a", "b"])


def test_an_objects_failure_is_chained():
    with pytest.raises(Unavailable, match="division by zero") as caught:
        make_embedder(lambda texts: 1 / 0).embed_queries(["a"])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_asynchronous_embedder_is_named_as_such():
    async def embed(texts):
        return by_length(texts)

    with pytest.raises(Unavailable, match="asynchronous"):
        make_embedder(embed).embed_queries(["a"])


@pytest.mark.parametrize("spec", ["", "a\0b", 384, b"model", DeterministicFakeEmbedding])
def test_what_is_no_embedder_is_invalid(spec):
    with pytest.raises(InvalidInput, match="embedder"):
        make_embedder(spec)
