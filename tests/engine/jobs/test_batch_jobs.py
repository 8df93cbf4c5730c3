"""`worlddb consolidate`: here, on a real Ray cluster, and killed halfway, all with the same result."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import consolidation_models as models
import worlddb
from ray_cluster import LOOPBACK_ONLY

pytestmark = pytest.mark.long

TESTS = Path(models.__file__).parent
AGAIN = [
    "--extractor",
    "python:consolidation_models:second_extractor",
    "--summarizer",
    "python:consolidation_models:summarizer",
]
EXTRACTIONS = models.WORLDS * models.SESSIONS


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    # Given none, Ray would save a token in the home folder.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    paths = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    return (
        os.environ
        | LOOPBACK_ONLY
        | token
        | {"PYTHONPATH": paths, "TEST_FUSE": str(tmp_path_factory.mktemp("fuse") / "fuse")}
    )


@pytest.fixture
def fuse(environment):
    yield (fuse := Path(environment["TEST_FUSE"]))
    fuse.unlink()
    fuse.with_suffix(".calls").unlink()


@pytest.fixture(scope="module")
def ray_folder():
    # A short path, since Ray keeps Unix sockets there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def cluster(environment, ray_folder):
    command, pipe = [sys.executable, TESTS / "ray_cluster.py", ray_folder], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    models.fill(path := tmp_path_factory.mktemp("history") / "store.wdb")
    return path


@pytest.fixture
def store(history, path):
    return shutil.copytree(history, path)


@pytest.fixture(scope="module")
def unbroken(history, tmp_path_factory):
    path = shutil.copytree(history, tmp_path_factory.mktemp("unbroken") / "store.wdb")
    with worlddb.open(path) as db:
        db.consolidate(extractor=models.second_extractor, summarizer=models.summarizer)
    return models.content_of(path)


def start(environment, store, *flags):
    command = [sys.executable, "-m", "worlddb.surfaces.cli", "consolidate", store, "--json", *flags]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def finish(process):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    return json.loads(output)


def test_extracting_again_replaces_only_the_extractors_facts_and_keeps_the_past(store):
    with worlddb.open(store) as db:
        world = db.world("w0")
        world.assert_fact("Nia", "likes", "clay", sources=[world.list(limit=1).nodes[0].id])
        orla, venn = world.entity("Orla V."), world.entity("Orla Venn")
        world.link(orla, "same_as", venn)
        decided, tx = world.reject_merge(world.merges()[0].id) and world.merges(None), db.head().tx
        assert db.consolidate(extractor=models.second_extractor, dry_run=True).extracted == 4 * EXTRACTIONS
        assert db.consolidate(extractor=models.second_extractor).extracted == 4 * EXTRACTIONS
        assert [period.value for period in world.history("Nia", "keeps")] == [f"pot 0.{day}" for day in range(5)]
        assert (world.state("Nia", "keeps", known_at=tx).values, world.state("Nia", "likes").values) == (
            ["a pot"],
            ["clay"],
        )
        assert world.merges(None) == decided
        assert db.consolidate(extractor=models.second_extractor) == worlddb.Consolidation()


@pytest.mark.parametrize("calls", [12, EXTRACTIONS + 17, EXTRACTIONS + 21])
def test_a_run_that_is_killed_resumes_to_the_same_content(environment, store, unbroken, fuse, calls):
    fuse.write_text(str(calls))
    with start(environment, store, *AGAIN) as killed:
        assert killed.wait() == -9
    assert finish(start(environment, store, *AGAIN))["extracted"] == max(0, 4 * (EXTRACTIONS - calls + 1))
    assert models.content_of(store) == unbroken


def test_a_cluster_gives_the_same_content_though_a_worker_is_killed(
    environment, store, unbroken, cluster, fuse, ray_folder
):
    fuse.write_text("20")
    assert finish(start(environment, store, *AGAIN, "--ray", cluster))["extracted"] == 4 * EXTRACTIONS
    assert models.content_of(store) == unbroken
    # The summariser printed this, and Ray keeps files of what workers print.
    logs = list(ray_folder.glob("session_latest/logs/worker-*"))
    assert logs and not any(b"I keep pot" in file.read_bytes() for file in logs)


def test_and_though_its_driver_is_killed(environment, store, unbroken, cluster, fuse):
    with start(environment, store, *AGAIN, "--ray", cluster) as driver:
        fuse.write_text(f"{EXTRACTIONS + 10} {driver.pid}")
        assert driver.wait() == -9
    finish(start(environment, store, *AGAIN, "--ray", cluster, "--ray-gpus", "0.5"))
    assert models.content_of(store) == unbroken


def test_a_cluster_embeds_again_as_this_process_would(environment, store, history, cluster, tmp_path):
    model, here = "Xenova/all-MiniLM-L6-v2", shutil.copytree(history, tmp_path / "here")
    assert finish(start(environment, store, "--embedder", model, "--ray", cluster))["embedded"] > 4 * EXTRACTIONS
    found = []
    with worlddb.open(here) as db:
        db.consolidate(embedder=model)
        assert db.consolidate(embedder=model) == worlddb.Consolidation()
    for path in (store, here):
        with worlddb.open(path) as db:
            hits = [
                hit
                for kind in ("event", "summary")
                for hit in db.world("w1").search("pottery", type=kind, lanes=["vectors"])
            ]
            found.append([(hit.text, hit.score) for hit in hits])
    assert found[0] == found[1] and len(found[0]) == 17


def test_a_cluster_with_no_room_and_bad_options_say_what_to_do(environment, store, cluster):
    for flags, remedy in (
        (["--ray", cluster, "--ray-gpus", "2"], "no room"),
        (["--ray", "local"], "running cluster's address"),
        (["--summarizer", "gpt"], "openai:MODEL"),
    ):
        with start(environment, store, *flags) as process:
            assert remedy in json.loads(process.stdout.read())["message"]
