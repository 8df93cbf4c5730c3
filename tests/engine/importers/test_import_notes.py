"""Notes and folders of them, imported again as they change."""

import io

import pytest

import worlddb
from worlddb.importers import driver
from worlddb.importers.driver import stage

DOOR = "---\ndate: 2026-03-04\ntags: home, keys\nCode: 007\ncountry: no\nfloor: 2\n---\n"
DOOR += "The door code is 4471.\n\nFeed the cat.\n"


@pytest.fixture
def vault(tmp_path):
    return tmp_path / "vault"


@pytest.fixture
def load(db, vault, monkeypatch):
    # A note then spans several commits.
    monkeypatch.setattr(driver, "COMMIT_ITEMS", 2)

    def load(files=(), path=vault, **options):
        for name, text in dict(files).items():
            (vault / name).parent.mkdir(parents=True, exist_ok=True)
            (vault / name).unlink() if text is None else (vault / name).write_bytes(text.encode())
        report = db.world("w").import_file(path, **options)
        return report.added, report.duplicates, report.superseded

    return load


def held(db):
    return sorted((node.metadata.get("file"), node.text) for node in db.world("w").list().nodes)


def statuses(db):
    return {node.text: node.status for node in db.world("w").list(include_superseded=True).nodes}


@pytest.mark.parametrize("text", [DOOR, "\ufeff" + DOOR.replace("\n", "\r\n"), "\n" + DOOR.replace("---\n", "--- \n")])
def test_front_matter_dates_a_note_and_is_its_metadata(db, load, vault, text):
    assert load({"door.md": text}, vault / "door.md") == (2, 0, 0)
    node = db.world("w").list(where={"tags": "keys"}).nodes[0]
    assert (node.text, node.at.date().isoformat()) == ("The door code is 4471.", "2026-03-04")
    own = {"file": "door.md", "path": str(vault.resolve() / "door.md"), "date": "2026-03-04"}
    assert node.metadata == own | {"tags": ["home", "keys"], "code": "007", "country": "no", "floor": 2}


def test_other_heads_of_notes(db, load):
    notes = {"a.md": '+++\ndate = 2026-01-02\nfile = "x"\n+++\nToml', "2026-05-06.md": "---\nA rule.\n\n---\n"}
    load(notes | {"c.md": "---\ntitle: Kilns\n---\n"})
    found = {
        node.text: (node.at and node.at.month, node.metadata.get("other_file")) for node in db.world("w").list().nodes
    }
    assert found == {"Toml": (1, "x"), "---\nA rule.": (5, None), "---": (5, None), "Kilns": (None, None)}


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("title: a: b", "in quotes"),
        ("date: soon", "not a time"),
        ("a: &a [*a]", "cannot be read"),
        ("a: 1\na: 2", "twice"),
    ],
)
def test_a_bad_note_is_named_and_its_earlier_version_stays(db, load, head, cause):
    load({"a.md": "Good.", "b.md": "Fine."})
    with pytest.raises(worlddb.InvalidInput, match=rf"^Line 1 of a\.md: .*{cause}"):
        load({"a.md": f"---\n{head}\n---\nBad."})
    assert load(skip_bad=True) == (0, 1, 0)
    assert held(db) == [("a.md", "Good."), ("b.md", "Fine.")]


def test_an_edit_supersedes_and_can_be_undone(db, load):
    world = db.world("w")
    load({"door.md": DOOR})
    assert load({"door.md": DOOR.replace("4471", "9032") + "\nBuy milk."}) == (2, 1, 1)
    new = world.search("door code")[0]
    assert [world.get(edge.target).text for edge in world.edges(new.id, "supersedes")] == ["The door code is 4471."]
    assert "4471" not in world.recall("What is the door code?").text
    head = db.head()
    assert (load(), db.head()) == ((0, 3, 0), head)
    assert load({"door.md": DOOR}) == (1, 1, 2)
    assert [text for _, text in held(db)] == ["Feed the cat.", "The door code is 4471."]
    assert statuses(db)["Buy milk."] == "RETIRED"


@pytest.mark.parametrize("date", ["2020-01-01", "2999-01-01"])
def test_a_change_of_date_leaves_one_version(db, load, date):
    load({"door.md": DOOR})
    assert load({"door.md": DOOR.replace("2026-03-04", date)}) == (2, 0, 2)
    assert [node.metadata["date"] for node in db.world("w").list().nodes] == [date, date]


def test_equal_lines_are_memories_of_their_own(db, load, vault):
    assert load({"a/n.md": "Gym.\n\nGym.", "b/n.md": "Gym."}, vault / "a/n.md") == (2, 0, 0)
    assert load(path=vault / "b/n.md") == (1, 0, 0)
    assert load() == (0, 3, 0)
    assert load({"a/n.md": "Gym."}) == (0, 2, 1)


def test_deleted_emptied_renamed_and_moved_notes(db, load, vault):
    load({"a.md": "One.", "b.md": "Two.", "c.md": "Three.", "d.md": "Four."})
    assert load({"a.md": None, "b.md": "", "c.md": None, "old/c2.md": "Three."}) == (1, 1, 3)
    assert held(db) == [("d.md", "Four."), ("old/c2.md", "Three.")]
    assert statuses(db)["One."] == "RETIRED"
    assert load(path=vault.rename(vault.with_name("moved"))) == (2, 0, 2)
    assert load({"d.md": "Another folder's."}) == (1, 0, 0)
    assert len(held(db)) == 3


def test_what_was_erased_retracted_or_amended_stays_so(db, load):
    world, note = db.world("w"), "Secret.\n\nWrong.\n\nTpyo."
    load({"a.md": note})
    secret, wrong, typo = world.list().nodes
    world.erase(secret.id)
    world.retract(wrong.id)
    world.amend(typo.id, "Typo.")
    assert load({"a.md": "---\ntags: [x]\n---\n" + note}) == (0, 2, 0)
    assert held(db) == [("a.md", "Typo.")]
    load({"a.md": "Other."})
    assert held(db) == [("a.md", "Other.")]


def test_paragraphs_that_were_imported_with_no_name_are_not_doubled(db, load):
    with stage(io.BytesIO(b"# Cat\nFeed it.\n\nDaily.")) as staged:
        staged.write(db.world("w")._run, ("w",))
    assert load({"a.md": "# Cat\nFeed it.\n\nDaily."}) == (2, 0, 2)
    assert held(db) == [("a.md", "# Cat\nFeed it."), ("a.md", "Daily.")]


def test_what_a_folder_holds_beside_notes_is_counted(db, load, vault):
    with pytest.raises(worlddb.InvalidInput, match="has no notes"):
        load({".trash/a.md": "Gone.", "cat.png": "", "sub/b.pdf": ""})
    (vault / "link.md").symlink_to(vault / ".trash/a.md")
    load({"t.md": "content,speaker\nHi,Nia", "x.jsonl": '{"content": "x"}', "x.parquet": ""})
    assert held(db) == [("t.md", "content,speaker\nHi,Nia")]
    assert db.world("w").import_file(vault).skipped == 6
