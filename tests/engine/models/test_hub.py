"""A store finds its model again: offline, in another library's cache, and after the model's repository has changed."""

import os
import shutil
import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

import worlddb
from hubs import serving_hub
from worlddb.models import embedding
from worlddb.models.counting import TOKENIZER
from worlddb.models.files import DEFAULT_MODEL, Pin, hub_files
from worlddb.models.hub import fetch
from worlddb.text.tokens import estimate_tokens
from worlddb_ledger.state.vectors import read_embedder

NAME, FIRST, SECOND = "acme/small", "1" * 40, "2" * 40
NOTES = ["The spare key is in the shed.", "Tungsten melts at 3,422 degrees."]
POOLED_BY_CLS = {
    "modules.json": b'[{"type": "sentence_transformers.models.Pooling"}]',
    "1_Pooling/config.json": b'{"pooling_mode": "cls"}',
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A hub that holds one model. The cache starts empty."""
    files = hub_files(DEFAULT_MODEL)
    held = {"tokenizer.json": files.tokenizer.read_bytes(), "model.onnx": files.weights.read_bytes()}
    with serving_hub({NAME: {FIRST: held}}) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield server


@pytest.fixture
def hub(server):
    """That model's commits."""
    return server.models[NAME]


def scores(path, **options):
    with worlddb.open(path, sync=False, **options) as db:
        db.world("a").add([{"content": note, "key": note} for note in NOTES])
        return [hit.score for hit in db.world("a").search("How do I unlock the door?", lanes=["vectors"])]


def record(path):
    with worlddb.open(path, read_only=True) as db:
        return read_embedder(db._executor._store.ledger)


def move_to_a_new_machine():
    shutil.rmtree(constants.HF_HUB_CACHE)


def other_weights(hub):
    # A second doc_string, which changes the file and leaves it valid.
    return hub[FIRST]["model.onnx"] + b"\x32\x01x"


def test_a_model_that_sentence_transformers_cached_starts_offline(path, tmp_path, monkeypatch):
    name = "intfloat/e5-small-v2"
    snapshot = tmp_path / "cache/models--intfloat--e5-small-v2/snapshots" / FIRST
    for file in ("model.safetensors", "config.json", "tokenizer.json", "modules.json", "1_Pooling/config.json"):
        (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / file).symlink_to(os.path.realpath(fetch(name, None, file)))
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(FIRST)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert scores(path, embedder=name) == scores(path)
    assert (record(path).revision, record(path).files[0]) == (FIRST, "model.safetensors")
    # What could not be asked for is not noted as absent.
    assert not (snapshot.parents[1] / ".no_exist").exists()


def test_offline_a_cache_filled_by_commit_serves_but_not_one_that_lacks_the_pooling(hub, path, monkeypatch):
    hub[FIRST] |= POOLED_BY_CLS
    for file in hub[FIRST]:
        last = hf_hub_download(NAME, file, revision=FIRST)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub_files(NAME).pooling == "cls"
    os.unlink(last)  # noqa: PTH108
    with pytest.raises(worlddb.Unavailable, match="not cached"):
        scores(path, embedder=NAME)


@pytest.mark.long
@pytest.mark.parametrize("named", [{}, {"embedder": NAME}], ids=["by default", "by name"])
@pytest.mark.parametrize("change", ["model.onnx", "onnx/model_quantized.onnx", "settings"])
def test_a_new_machine_gets_the_revision_that_the_store_was_written_with(hub, path, change, named):
    expected = scores(path, embedder=NAME)
    hub[SECOND] = hub[FIRST] | (POOLED_BY_CLS if change == "settings" else {change: other_weights(hub)})
    move_to_a_new_machine()
    assert scores(path, **named) == expected
    assert (record(path).revision, record(path).files) == (FIRST, ("model.onnx", "tokenizer.json"))


def test_a_revision_that_is_gone_is_replaced_only_by_the_same_weights(hub, path):
    expected, changed = scores(path, embedder=NAME), other_weights(hub)
    hub[SECOND] = hub.pop(FIRST) | {"model_quantized.onnx": changed}
    move_to_a_new_machine()
    assert scores(path) == expected
    hub[SECOND]["model.onnx"] = changed
    move_to_a_new_machine()
    with pytest.raises(worlddb.Unavailable, match="not those that this store was written with"):
        scores(path)


def test_a_store_with_no_revision_is_matched_by_its_digest_and_then_records_one(hub, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(embedding, "pin_of", lambda model: Pin(model.digest()))
        expected = scores(path, embedder=NAME)
    assert record(path).revision is None
    hub[SECOND] = hub[FIRST] | {"model.onnx": other_weights(hub), "config.json": b"{}"}
    hf_hub_download(NAME, "tokenizer.json")
    with worlddb.open(path) as db:
        db.world("b").add("One more.")
    assert record(path).revision == FIRST
    move_to_a_new_machine()
    assert scores(path) == expected


def test_a_torch_model_loads_its_recorded_revision_and_outlives_a_failing_gpu(hub, path, monkeypatch, caplog):
    revisions = []

    class Model:
        prompts: ClassVar = {}

        def __init__(self, name, *, revision=None, **_):
            hf_hub_download(name, "config.json", revision=revision)
            revisions.append(revision)

        def state_dict(self):
            return {}

        def to(self, device):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

        def encode_document(self, texts, **_):
            return np.array([[len(text), 40.0] for text in texts])

        encode_query = encode_document

    torch = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: True), OutOfMemoryError=MemoryError)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=Model))
    hub[FIRST]["config.json"] = b"{}"
    expected = scores(path, embedder=f"torch:{NAME}")
    assert caplog.text.count("no kernel image") == 1
    hub[SECOND] = hub[FIRST]
    move_to_a_new_machine()
    revisions.clear()
    assert (scores(path), set(revisions)) == (expected, {FIRST})


def test_the_preset_checks_what_it_needs_before_it_downloads(server, path, monkeypatch):
    with monkeypatch.context() as lacking, pytest.raises(worlddb.Unavailable, match=r"worlddb\[convert\]"):
        lacking.setitem(sys.modules, "onnx", None)
        scores(path, embedder="multilingual")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    with pytest.raises(worlddb.Unavailable, match="needs 500 MB"):
        scores(path, embedder="multilingual")
    assert server.requests == []


def test_the_tokenizer_comes_with_a_models_download_and_is_never_sought_otherwise(server, path, tmp_path):
    scores(path, embedder=NAME)
    assert sum(TOKENIZER in each for each in server.requests) == 1
    server.requests.clear()
    for store, embedder in ((path, NAME), (tmp_path / "words", None)):
        with worlddb.open(store, embedder=embedder) as db:
            db.world("b").add(NOTES)
            recall = db.world("b").recall("Where is the spare key?")
            assert recall.evidence and recall.tokens == estimate_tokens(recall.text)
    assert server.requests == []


def test_reembedding_with_a_model_that_the_hub_lacks_is_bad_input(hub, db):
    hub[FIRST].clear()
    with pytest.raises(worlddb.InvalidInput, match=NAME):
        db.reembed(NAME)
    with pytest.raises(worlddb.InvalidInput, match="acme/private"):
        db.reembed("acme/private")
