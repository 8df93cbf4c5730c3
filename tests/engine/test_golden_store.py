"""A store that was written once must open and answer the same for ever. Also, how its format would be raised."""

import json
import shutil
from pathlib import Path

import pytest

import worlddb
from golden.story import ERASED, answers, clock
from stores import contents
from worlddb_ledger import migrations

GOLDEN = Path(__file__).parent.parent / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text(encoding="utf-8"))
HEAD = worlddb.Head(**EXPECTED["head"])


@pytest.fixture
def golden(path):
    return Path(shutil.copytree(GOLDEN / "store", path))


@pytest.mark.parametrize("read_only", [False, True])
def test_it_gives_its_answers_and_verifies(golden, read_only):
    with worlddb.open(golden, clock=clock, read_only=read_only) as db:
        assert db.verify(HEAD).problems == []
        assert answers(db) == EXPECTED


def test_its_answers_are_those_of_its_story():
    assert EXPECTED["lives_in"] == [[], ["Tarnwick"], ["Ostrel"]]
    assert EXPECTED["merged"] == ["cello"]
    assert EXPECTED["profile"] == [{"tea": "black"}, {"tea": "green"}]
    assert "inferred_causes" in [kind for _, kind, _ in EXPECTED["edges"]]
    assert {about["level"] for *_, about in EXPECTED["summaries"]} == {1, 2}
    assert "Héllo from the harbour." in EXPECTED["placed"]
    assert [period[1] for period in EXPECTED["history"]] == ["Tarnwick", "Ostrel", "Harrow Yard", "a bicycle"]


def test_it_holds_no_erased_text_and_no_path():
    data = b"".join(file for file in contents(GOLDEN / "store").values() if file)
    assert b"I moved to Ostrel" in data
    assert ERASED.encode() not in data
    assert b"tests/golden" not in data


def test_its_hashes_and_tables_can_be_made_again(golden):
    with worlddb.open(golden, clock=clock) as db:
        db.rebuild()
        assert answers(db) == EXPECTED


def test_it_can_be_written_to_and_knows_its_keys_and_names(golden):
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
        assert db.world("acme/shared").hash == EXPECTED["hashes"]["acme/shared"]
        assert db.verify(HEAD).problems == []


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(("version", "remedy"), [(migrations.FORMAT_VERSION + 1, "Upgrade"), (0, "backup")])
def test_a_format_that_is_not_known_is_refused_untouched(golden, version, remedy, read_only):
    (golden / "FORMAT").write_text(json.dumps({"worlddb_format": version}))
    before = contents(golden)
    with pytest.raises(worlddb.InvalidInput, match=f"version {version}.*{remedy}"):
        worlddb.open(golden, read_only=read_only)
    assert contents(golden) == before


def test_migrations_run_in_order_under_the_lock_and_resume_after_a_failure(golden, monkeypatch):
    version, ran = migrations.FORMAT_VERSION, []

    def move_away(folder):
        with pytest.raises(worlddb.StoreLocked):
            worlddb.open(folder)
        ran.append("away")
        (folder / "ledger").rename(folder / "elsewhere")

    def move_back(folder):
        ran.append("back")
        if ran.count("back") == 1:
            raise OSError(28, "No space left on device")
        (folder / "elsewhere").rename(folder / "ledger")

    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 2)
    monkeypatch.setitem(migrations.MIGRATIONS, version, move_away)
    monkeypatch.setitem(migrations.MIGRATIONS, version + 1, move_back)
    before = contents(golden)
    with pytest.raises(worlddb.InvalidInput, match="once for writing"):
        worlddb.open(golden, read_only=True)
    assert contents(golden) == before
    with pytest.raises(worlddb.Unavailable, match="No space"):
        worlddb.open(golden)
    for _ in range(2):
        with worlddb.open(golden, clock=clock) as db:
            assert answers(db) == EXPECTED
    assert ran == ["away", "back", "back"]
    assert json.loads((golden / "FORMAT").read_text()) == {"worlddb_format": version + 2}
