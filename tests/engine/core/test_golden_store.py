"""A store that was written once must open and answer the same for ever, through a migration if need be."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import worlddb
from golden.story import ERASED, answers, clock
from stores import contents
from worlddb.surfaces.cli import app
from worlddb_ledger import migrations
from worlddb_ledger.copying import copy_ledger
from worlddb_ledger.folder import FORMAT_VERSION

GOLDEN = Path(__file__).parents[2] / "golden"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def version(request):
    return request.param


@pytest.fixture
def expected(version):
    return json.loads((GOLDEN / str(version) / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def golden(path, version):
    return Path(shutil.copytree(GOLDEN / str(version) / "store", path))


of_format_1 = pytest.mark.parametrize("version", [1])


def test_it_gives_its_answers_and_verifies(golden, expected):
    for read_only in (False, True):
        with worlddb.open(golden, clock=clock, read_only=read_only) as db:
            assert db.verify(expected["head"]).problems == []
            assert answers(db) == expected
            assert db.stats().format_version == FORMAT_VERSION
    assert sorted(file.name for file in golden.iterdir()) == ["FORMAT", "LOCK", "index", "ledger"]


def test_its_answers_are_those_of_its_story(expected):
    assert expected["lives_in"] == [[], ["Tarnwick"], ["Ostrel"]]
    assert expected["merged"] == ["cello"]
    assert expected["profile"] == [{"tea": "black"}, {"tea": "green"}]
    assert "inferred_causes" in [kind for _, kind, _ in expected["edges"]]
    assert {about["level"] for *_, about in expected["summaries"]} == {1, 2}
    assert "Héllo from the harbour." in expected["placed"]
    assert [period[1] for period in expected["history"]] == ["Tarnwick", "Ostrel", "Harrow Yard", "a bicycle"]


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_it_keeps_its_named_space(golden):
    with worlddb.open(golden, clock=clock) as db:
        nearest = db.world("other").search(vector=[0, 0, 0], space="pose")[0]
        assert list(db.world("other").get(nearest.id, vectors=True).vectors["pose"]) == [0, 0.5, 3]


def test_it_holds_no_erased_text_and_no_path(golden):
    data = b"".join(file for file in contents(golden).values() if file)
    assert b"I moved to Ostrel" in data
    assert ERASED.encode() not in data
    assert b"tests/golden" not in data


def test_its_hashes_and_tables_can_be_made_again(golden, expected):
    with worlddb.open(golden, clock=clock) as db:
        db.rebuild()
        assert answers(db) == expected


def test_it_can_be_written_to_and_knows_its_keys_and_names(golden, expected):
    with worlddb.open(golden, clock=clock) as db:
        nia = db.world("acme/nia")
        assert nia.add(["Héllo from the harbour.", "It rained."], key="k1").duplicates == 2
        nia.assert_fact("nia", "lives_in", "Varn", valid_from="2026-06-20")
        nia.add("More.", session="chat-41", vectors=[1, 1, 1, 1])
    with worlddb.open(golden, clock=clock) as db:
        assert [each.value for each in db.world("acme/nia").history("Nia", "lives_in")] == [
            "Tarnwick",
            "Ostrel",
            "Varn",
        ]
        assert db.world("acme/shared").hash == expected["hashes"]["acme/shared"]
        assert db.verify(expected["head"]).problems == []


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(("unknown", "remedy"), [(FORMAT_VERSION + 1, "Upgrade"), (0, "backup")])
def test_a_format_that_is_not_known_is_refused_untouched(golden, unknown, remedy, read_only):
    (golden / "FORMAT").write_text(json.dumps({"worlddb_format": unknown}))
    before = contents(golden)
    with pytest.raises(worlddb.InvalidInput, match=f"version {unknown}.*{remedy}"):
        worlddb.open(golden, read_only=read_only)
    assert contents(golden) == before


def files_of(store):
    return {name: data for name, data in contents(store).items() if name != "LOCK"}


@of_format_1
def test_an_older_format_is_not_read_but_can_be_backed_up_as_it_is(golden, tmp_path):
    before = files_of(golden)
    with pytest.raises(worlddb.InvalidInput, match="worlddb migrate"):
        worlddb.open(golden, read_only=True)
    assert CliRunner().invoke(app, ["backup", str(golden), str(tmp_path / "copy")]).exit_code == 0
    assert files_of(golden) == files_of(tmp_path / "copy") == before
    assert CliRunner().invoke(app, ["migrate", str(golden)]).exit_code == 0
    worlddb.open(golden, read_only=True).close()


@of_format_1
@pytest.mark.parametrize("fault", ["no room", "interrupted", "a wrong copy"])
def test_a_migration_that_fails_leaves_the_old_files_untouched(golden, expected, monkeypatch, fault):
    def progress(step, done, total):
        with pytest.raises(worlddb.StoreLocked):
            worlddb.open(golden)
        if fault == "interrupted":
            raise KeyboardInterrupt

    def copy_badly(old, new, on_copied):
        copy_ledger(old, new)
        new.maintain(lambda draft: draft.overlay.put_rows({b"stray": b""}))

    before = files_of(golden)
    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt if fault == "interrupted" else worlddb.Unavailable),
    ):
        if fault == "no room":
            patch.setattr(migrations, "_SPARE_BYTES", 1 << 60)
        elif fault == "a wrong copy":
            patch.setattr(migrations, "copy_ledger", copy_badly)
        worlddb.open(golden, progress=progress)
    assert files_of(golden) == before
    steps = []
    with worlddb.open(
        golden, clock=clock, progress=lambda step, done, total: steps.append((step, done == total))
    ) as db:
        assert answers(db) == expected
    assert steps == [("converting", True), ("checking", True)]


@of_format_1
def test_a_ledger_that_is_a_link_is_not_converted(golden, tmp_path):
    elsewhere = (golden / "ledger").rename(tmp_path / "elsewhere")
    (golden / "ledger").symlink_to(elsewhere)
    with pytest.raises(worlddb.InvalidInput, match="is a link"):
        worlddb.open(golden, clock=clock)
    (golden / "ledger").unlink()
    elsewhere.rename(golden / "ledger")
    worlddb.open(golden, clock=clock).close()
