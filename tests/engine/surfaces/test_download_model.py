"""A folder from `worlddb download-model` works on a machine with no network and empty caches."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import worlddb
from worlddb.models.conversion import converted
from worlddb.models.files import DEFAULT_MODEL, digest_of, hub_files, model_files
from worlddb.surfaces.cli import app

ON_THE_ROBOT = """
import json, sys, worlddb
with worlddb.open("store.wdb", embedder="shipped") as db:
    recall = db.world("r").recall("Where is the red mug?")
    print(json.dumps([recall.text, recall.tokens]))
with worlddb.open("new.wdb", embedder="shipped") as db:
    db.world("r").add(["The battery is low.", "A cup stands on the table."])
    print(db.world("r").search("mug")[0].text)
"""


def download(*arguments):
    return CliRunner().invoke(app, ["download-model", *map(str, arguments)], catch_exceptions=False)


def settings(files):
    return replace(
        files, weights=digest_of(files.weights), tokenizer=digest_of(files.tokenizer), revision=None, names=()
    )


@pytest.mark.long
def test_the_folder_opens_offline_and_recalls_as_the_hub_model_does(tmp_path):
    assert json.loads(download(tmp_path / "model", "--json").stdout)["model"] == DEFAULT_MODEL
    folder = (tmp_path / "model").rename(tmp_path / "shipped")
    assert not any(file.is_symlink() for file in folder.rglob("*"))
    assert settings(model_files(str(folder), "folder")) == settings(hub_files(DEFAULT_MODEL))
    with worlddb.open(tmp_path / "store.wdb", sync=False) as db:
        db.world("r").add("The red mug is on the bench.", at="2026-02-03")
        recall = db.world("r").recall("Where is the red mug?")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    result = subprocess.run([sys.executable, "-c", ON_THE_ROBOT], cwd=tmp_path, env=offline, capture_output=True)
    assert result.returncode == 0, result.stderr
    pack, nearest = result.stdout.decode().splitlines()
    assert recall.evidence and json.loads(pack) == [recall.text, recall.tokens]
    assert nearest == "A cup stands on the table."


def test_safetensors_ship_converted_and_with_the_prompts_that_their_name_implied(tmp_path, monkeypatch):
    name = "intfloat/e5-small-v2"
    assert download(tmp_path, "--model", name).exit_code == 0
    files = model_files(str(tmp_path), "folder")
    assert files.query_prompt == "query: " and settings(files) == settings(hub_files(name))
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert files.weights.suffix == ".onnx" or converted(files.weights, digest_of(files.weights)).parent == tmp_path


@pytest.mark.parametrize("model", ["none", "torch:owner/model"])
def test_only_a_hub_model_is_shipped(tmp_path, model):
    result = download(tmp_path / "model", "--model", model)
    assert result.exit_code == 1 and "owner/model" in result.output and not (tmp_path / "model").exists()


def test_with_no_network_the_error_says_where_to_run_it(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "worlddb.surfaces.cli", "download-model", tmp_path / "model"]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode == 1 and "a machine that has a network" in result.stderr
    assert not (tmp_path / "model").exists()


def test_a_folder_that_holds_something_is_left_alone(tmp_path):
    (tmp_path / "tokenizer.json").write_text("mine")
    result = download(tmp_path)
    assert result.exit_code == 1 and "new or empty" in result.output
    assert (tmp_path / "tokenizer.json").read_text() == "mine"
