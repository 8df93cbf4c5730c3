"""Tables in and out: `add_table`, `to_arrow`, and Parquet and CSV files with vectors."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import worlddb
from servers import serving
from worlddb.surfaces.cli import app
from worlddb.tables import batches, loading, sources

BERLIN = ZoneInfo("Europe/Berlin")
TIMES = [datetime(2026, 1, 5, 9, tzinfo=BERLIN), None, datetime(2026, 7, 5, 9, 0, 0, 7, tzinfo=BERLIN)]
HOSTILE = ["=SUM(A1)", "'); DROP TABLE t; --", '{"a": 1}', "007", " two\nlines\r\n", "null", "🙂" * 300]


@pytest.fixture
def small_pieces(monkeypatch):
    for module, name in ((loading, "COMMIT_ROWS"), (sources, "COMMIT_ROWS"), (batches, "_PAGE_ROWS")):
        monkeypatch.setattr(module, name, 4)


def shown(world, **filters):
    """All that a caller sees of each node, but for what is new with each write."""
    nodes = world.list(limit=1000, **filters).nodes
    return [
        (n.type, n.text, n.speaker, n.role, n.session, n.at and n.at.isoformat(), n.metadata, vectors_of(world, n))
        for n in nodes
    ]


def vectors_of(world, node):
    return {name: each.tolist() for name, each in world.get(node.id, vectors=True).vectors.items()}


def run(*arguments, **keywords):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **keywords)


def messages():
    return pa.table(
        {
            "content": ["one", "two", None],
            "speaker": pa.array(["Nia", None, "Nia"]).dictionary_encode(),
            "role": ["Human", "assistant", None],
            "session": [7, None, 7],
            "at": pa.array(TIMES, pa.timestamp("us", "Europe/Berlin")),
            "big": [2**63 - 1, None, -(2**53) - 1],
            "tags": [["a"], [], None],
            "vector": pa.array([[1, 0], None, [0.5, 2]], pa.list_(pa.float32())),
            "vector_image": pa.array([[1, 2, 3], [4, 5, 6], None], pa.list_(pa.float64(), 3)),
        }
    )


def in_duckdb(table):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Europe/Berlin'")
    return connection.from_arrow(table)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.to_reader(1),
        lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow,
        in_duckdb,
    ],
    ids=["arrow", "stream", "pandas", "polars", "duckdb"],
)
def test_a_table_of_any_library_stores_what_add_would(db, convert):
    twin = db.world("twin")
    for row in messages().to_pylist():
        vectors = {name: [row[column]] for name, column in (("default", "vector"), ("image", "vector_image"))}
        item = {name: row[name] for name in ("content", "speaker", "role", "session", "at")}
        metadata = {"big": row["big"], "tags": row["tags"]}
        twin.add([item], metadata=metadata, vectors={k: v for k, v in vectors.items() if v != [None]})
    assert db.world("t").add_table(convert(messages())) == worlddb.Imported(3)
    assert shown(db.world("t")) == shown(twin)
    assert [n.at and n.at.utcoffset() for n in db.world("t").list().nodes] == [
        timedelta(hours=1),
        None,
        timedelta(hours=2),
    ]
    assert db.world("t").add_table(messages()) == worlddb.Imported(0, 3)


def test_other_types_and_names(db):
    frame = pd.DataFrame({"Body": ["skip", "a", "b"], "Key": [None, 12.0, np.nan], "score": [1, np.nan, 0.5]})
    frame["when"] = pd.to_datetime(["2026-01-01 00:00:00.000001999"] * 3)
    frame["price"], frame["metadata"] = Decimal("0.10"), '{"a": {"b": 1}}'
    with pytest.raises(worlddb.InvalidInput, match="no column 'content', but has 'Body'"):
        db.world("").add_table(frame)
    db.world("").add_table(
        frame.iloc[[2, 1]].reset_index(drop=True).iloc[[1, 0, 0]], columns={"content": "body", "at": "when"}
    )
    first, *others = db.world("").list().nodes
    assert (first.key, first.at) == ("12", datetime(2026, 1, 1, 0, 0, 0, 1, UTC))
    assert first.metadata == {"a": {"b": 1}, "price": "0.10", "score": None}
    assert [each.text for each in others] == ["b", "b"]


def test_the_worlds_of_a_batch_share_a_commit_and_keep_their_order(db):
    before = db.head().tx
    db.world("top").add_table(pa.table({"content": list("abcde"), "world": ["x", "y/z", "x", None, "y/z"]}))
    assert db.head().tx == before + 1
    assert [[n.text for n in db.world(path).list().nodes] for path in ("top/x", "top/y/z")] == [["a", "c"], ["b", "e"]]
    assert db.verify().ok


def test_rows_that_differ_only_in_their_vectors_are_all_kept(db, small_pieces):
    def table(rows):
        return pa.table({"at": ["2026"] * len(rows), "vector": rows})

    assert db.world("").add_table(table([[1.0, 0]] * 9)).added == 9
    assert db.world("").add_table(table([[0.0, 1]] + [[1.0, 0]] * 10)) == worlddb.Imported(2, 9)


@pytest.mark.parametrize(
    ("column", "good", "bad", "cause"),
    [
        ("at", "2026-01-01", "soon", "not a time"),
        ("vector", [1.0, 2.0], [1.0], "has 1 dimensions"),
        ("vector", [1.0, 2.0], [1.0, float("nan")], "NaN"),
        ("vector", [1.0, 2.0], [1.0, None], "null"),
        ("vector", [1.0, 2.0], [0.0, 0.0], "all zeros"),
        ("world", "a", "a//b", "empty segment"),
        ("speaker", "a", "a\0", "NUL"),
        ("type", "note", "entity", "reserved"),
        ("score", 1.0, float("inf"), "finite"),
        ("notes", "a", "a" * 70_000, "Bytes of metadata"),
        ("key", None, "taken", "already used"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_row_is_named_and_the_mended_table_resumes(db, small_pieces, column, good, bad, cause):
    world = db.world("")
    world.add("other", key="taken")

    def table(sixth):
        return pa.table({"content": list("abcdefgh"), column: [good] * 6 + [sixth, good]})

    with pytest.raises(worlddb.Error, match=f"^Row 6, column '{column}': .*{cause}.*stored so far: [46]"):
        world.add_table(table(bad))
    passed = world.add_table(table(bad), skip_bad=True)
    assert (passed.added + passed.duplicates, passed.reasons, passed.bad[0][:5]) == (7, {"bad": 1}, "Row 6")
    steps = []
    assert world.add_table(table(good), progress=lambda *step: steps.append(step)) == worlddb.Imported(1, 7)
    assert steps == [("storing", 4, 8), ("storing", 8, 8)]


def test_what_is_no_table_of_ours_is_refused(db):
    for table, columns, cause in [
        ([{"content": "a"}], None, "list is no table"),
        (pa.table({"a": [1]}), None, "columns are a"),
        (pa.table({"content": ["a"]}), {"at": "when"}, "no column 'when'"),
        (pa.table({"content": ["a"]}), {"when": "content"}, "no field 'when'"),
        (pa.table({"content": ["a"], "embedding": [[1.0]]}), None, "but has 'embedding'"),
        (pd.DataFrame({"content": ["a", 1.5]}), None, "cannot be read.*content"),
    ]:
        with pytest.raises(worlddb.InvalidInput, match=cause):
            db.world("").add_table(table, columns=columns)
    assert db.head().tx == 0


def test_facts_come_from_columns_and_leave_with_both_time_axes(db):
    world = db.world("")
    world.define("rent", single=True)
    starts = [date(2020, 1, 1), date(2022, 1, 1), date(2024, 1, 1)]
    table = pa.table({"who": ["Nia"] * 3, "predicate": ["rent"] * 3, "value": [2**62 + 1, 5, 6], "valid_from": starts})
    assert world.add_table(table, columns={"subject": "who"}) == worlddb.Imported(3, entities=1)
    before = db.head().tx
    retracted = world.retract(world.list(type="fact", include_superseded=True).nodes[1].id)

    def rows(**filters):
        found = world.to_arrow(type="fact", **filters).read_all().to_pylist()
        return [(r["value"], r["valid_to"] and r["valid_to"].year, r["retracted_at"], r["status"]) for r in found]

    assert rows() == [("6", None, None, "HOLDS")]
    assert rows(include_superseded=True)[:2] == [
        (str(2**62 + 1), 2024, None, "SUPERSEDED"),
        ("5", None, retracted.recorded_at, "RETRACTED"),
    ]
    assert [row[1:3] for row in rows(include_superseded=True, known_at=before)] == [
        (2022, None),
        (2024, None),
        (None, None),
    ]
    with pytest.raises(worlddb.InvalidInput, match="Row 1, column 'value': The fact has no value"):
        world.add_table(table.set_column(2, "value", pa.array([1, None, 3])), columns={"subject": "who"})


def test_a_columns_name_may_be_the_predicate(db, tmp_path):
    table = pa.table({"symbol": ["A", "B"], "day": [date(2020, 1, 1)] * 2, "price": [1.5, None], "sector": ["x", "y"]})
    pq.write_table(table, file := tmp_path / "prices.parquet")
    columns = {"subject": "symbol", "valid_from": "day"}
    db.world("one").import_file(file, predicate="price", columns=columns)
    db.world("all").add_table(table, columns=columns)
    assert [(n.fact.value, n.metadata) for n in db.world("one").facts().nodes] == [(1.5, {"sector": "x"})]
    assert [n.text for n in db.world("all").facts().nodes] == ["A price: 1.5", "A sector: x", "B sector: y"]


def test_a_scan_of_sealed_rows_gives_them_all_and_finds_damage(path):
    texts = [f"row {n:04}" for n in range(1500)]
    with worlddb.open(path, embedder=None, sync=False) as db:
        db.world("").add_table(pa.table({"content": texts}))
        for _ in range(2):
            assert db.world("").to_arrow().read_all()["content"].to_pylist() == texts
    (file,) = path.glob("ledger/segments/*.nodes")
    file.write_bytes(file.read_bytes().replace(b"row 0700", b"row 0701"))
    with pytest.raises(worlddb.StoreCorrupt), worlddb.open(path, embedder=None) as db:
        db.world("").to_arrow()


def fill(db):
    world = db.world("w")
    world.add_table(messages())
    said = world.add(HOSTILE, key="many", speaker="Ben", at="2026-03-01T10:00+05:30", metadata={"n": 2**64 - 1}).ids
    db.world(("w", "a/b")).add("later", at="2999", session="s")
    world.retire(world.add("retired").ids[0])
    world.erase(world.add("erased").ids)
    world.define("home", single=True)
    city, _ = world.entity("Ostrel", kind="city"), world.entity("Ostrel", kind="band")
    first = world.assert_fact("Nia", "home", city, valid_from="2020-01-01T00:00-03:00", sources=said[:1]).ids
    world.assert_fact("Nia", "home", "007", valid_from="2022", sources=first)
    world.assert_facts({"subject": "Nia", "predicate": "has", "value": v} for v in (True, 2.5, 7, date(2020, 1, 2)))
    world.retract(world.assert_fact("Nia", "has", "wrong").ids[0])
    world.assert_fact("Nia", "has", "unfounded", sources=(rumour := world.add("rumour").ids))
    world.retract(rumour[0])
    world.put("plan", {"steps": [1]}, text="the plan")
    world.put("note", "[1]")
    return world


def test_to_arrow_gives_what_list_does(db, small_pieces):
    world = fill(db)
    for filters in [
        {},
        {"include_superseded": True},
        {"type": "fact", "valid_at": "2021"},
        {"where": {"n": 2**64 - 1}},
        {"speaker": "Nia", "session": "7", "since": "2026-06"},
        {"known_at": 2, "role": "user"},
        {"type": "absent"},
    ]:
        table = world.to_arrow(vectors=True, **filters).read_all()
        table.validate(full=True)
        names = ("id", "type", "content", "speaker", "role", "session", "at", "key", "recorded_at", "status")
        found = [
            (*map(row.get, names), json.loads(row["metadata"]), row["vector"], row["vector_image"])
            for row in table.to_pylist()
        ]
        assert found == [
            (
                *(getattr(node, name.replace("content", "text")) for name in (*names, "metadata")),
                *map(vectors_of(world, node).get, ("default", "image")),
            )
            for node in world.list(**filters).nodes
        ]
    assert db.world("nowhere").to_arrow().read_all().num_rows == 0


def test_a_stream_keeps_to_its_commit_but_never_shows_what_is_erased(db, small_pieces):
    ids = db.world("").add(list("abcdefghij")).ids
    reader = db.world("").to_arrow()
    db.world("").add("late")
    db.world("").retract(ids[5])
    db.world("").erase([ids[6]])
    assert "".join(reader.read_all()["content"].to_pylist()) == "abcdefhij"


def test_an_export_is_read_back(db, tmp_path, small_pieces):
    db.define_space("image", metric="l2", dtype="float16")
    world, file = fill(db), tmp_path / "out.parquet"
    count = world.export(file)
    assert count == pq.read_metadata(file).num_rows
    texts = duckdb.execute("SELECT content FROM read_parquet(?) WHERE speaker = 'Ben'", [str(file)]).fetchall()
    assert [text for (text,) in texts] == HOSTILE
    with worlddb.open(tmp_path / "copy.wdb", embedder=None, sync=False) as other:
        copy = other.world("c")
        imported = copy.import_file(file)
        assert imported.added + imported.entities == count
        assert copy.import_file(file) == worlddb.Imported(0, imported.added)
        expected = [row for row in shown(world) if "unfounded" not in row[1]]
        assert sorted(map(str, shown(copy))) == sorted(map(str, expected))
        assert (copy.get(name="plan").value, copy.get(name="note").value) == ({"steps": [1]}, "[1]")
        assert copy.state("Nia", "has").values == world.state("Nia", "has").values
        then = copy.state("Nia", "home", valid_at="2021")
        assert (then.values[0].kind, then.evidence[1].text) == ("city", HOSTILE[0])
        assert len(copy.state("Nia", "home").evidence) == 2
        assert copy.history("Nia", "home")[0].valid_from.isoformat() == "2020-01-01T00:00:00-03:00"
        copy.assert_fact("Nia", "home", "Tarnwick", valid_from="2025")
        assert copy.state("Nia", "home").values == ["Tarnwick"]
        assert other.world(("c", "a/b")).count() == 1
        assert other.stats().spaces == db.stats().spaces
        assert other.verify().ok


def test_a_models_vectors_are_read_back_only_by_that_model(embedded, tmp_path):
    world, file = embedded.world(""), tmp_path / "out.parquet"
    world.add(["I adopted a cat", "The boiler broke. " * 200])
    with pytest.raises(worlddb.InvalidInput, match="inside the store"):
        world.export(tmp_path / "embedded.wdb/ledger/out.parquet")
    means = world.to_arrow(vectors=True).read_all()["vector"].to_pylist()
    assert means[1] == pytest.approx(np.mean(shown(world)[1][7]["default"], axis=0), abs=1e-6)
    world.export(file)
    table = pq.read_table(file)
    negated = table.set_column(table.num_columns - 1, "vector", pa.array([[-x for x in means[0]], None]))
    pq.write_table(negated.replace_schema_metadata({"worlddb": '{"embedder": "another"}'}), tmp_path / "other.parquet")
    with worlddb.open(tmp_path / "copy.wdb", sync=False) as copy:
        for name in ("out", "other"):
            copy.world(name).import_file(tmp_path / f"{name}.parquet")
            for ours, theirs in zip(shown(copy.world(name)), shown(world), strict=True):
                assert np.allclose(ours[7]["default"], theirs[7]["default"], atol=0.02)


def test_what_was_withdrawn_does_not_return_with_its_table(db):
    world, copy = fill(db), db.world("copy")
    assert copy.add_table(world.to_arrow(vectors=True, include_superseded=True)).skipped == 4
    assert {node.text for node in world.list().nodes} - {node.text for node in copy.list().nodes} == {
        "Nia has: unfounded"
    }
    assert copy.count() == world.count() - 1


def test_a_fact_is_read_back_without_the_edge_that_showed_it_its_source(db, tmp_path):
    (source,) = db.world("w/a").add("I like tea").ids
    db.world("w").link(db.world("w/b"), "contains", source)
    db.world("w/b").assert_fact("Nia", "likes", "tea", sources=[source])
    db.world("w").export(file := tmp_path / "out.parquet")
    db.world("copy").import_file(file)
    assert db.world("copy/b").state("Nia", "likes").values == ["tea"]


def test_a_partitioned_folder_is_checked_whole_and_keeps_its_names(path, tmp_path):
    folder = tmp_path / "rows"
    table = pa.table(
        {"content": list("abc"), "world": ["007", "x/y", None], "year": [1, 2, 2], "vector": [[1.0, 2]] * 3}
    )
    pq.write_to_dataset(table, folder, partition_cols=["world", "year"])
    (folder / "_temporary").mkdir()
    (folder / "_temporary/unfinished.parquet").write_bytes(b"PAR1")
    pq.write_table(pa.table({"content": ["d", "e"], "at": ["2026", "soon"]}), last := folder / "z.parquet")
    assert "Row 1 of z.parquet, column 'at'" in run("import", path, folder).output
    last.write_bytes(last.read_bytes()[:-9])
    assert "z.parquet cannot be read" in run("import", path, folder).output
    assert not path.exists()
    last.unlink()
    (folder / "README.md").write_text("About these rows")
    imported = json.loads(run("import", path, folder, "--json").stdout)
    assert (imported["added"], imported["reasons"]) == (3, {"files that are not Parquet": 1})
    out = tmp_path / "out.parquet"
    assert run("export", path, out).exit_code == 0
    rows = sorted((r["content"], r["world"], r["metadata"], r["vector"]) for r in pq.read_table(out).to_pylist())
    assert rows == [
        ("a", "007", '{"year":1}', [1, 2]),
        ("b", "x/y", '{"year":2}', [1, 2]),
        ("c", "", '{"year":2}', [1, 2]),
    ]
    assert json.loads(run("import", path, "-", "--json", input=out.read_bytes()).stdout)["duplicates"] == 3


def test_a_csv_files_vector_column_holds_vectors(db, tmp_path):
    file, world = tmp_path / "rows.csv", db.world("")
    rows = ['a,2026,"[1, 0.5]"', "a,2026,[ 2.  -1e-01]", "b,,", 'c,,"{3,4}"']
    file.write_text("\n".join(["content,at,vector", *rows, "d,,[1 2 3]"]))
    with pytest.raises(worlddb.InvalidInput, match=r"Line 6: Column 'vector'.* 3 dimensions"):
        world.import_file(file)
    assert [world.import_file(file, skip_bad=True).added for _ in range(2)] == [4, 0]
    vectors = [[1, 0.5], [2, pytest.approx(-0.1)], None, [3, 4]]
    assert [(row[6], row[7].get("default")) for row in shown(world)] == [({}, each) for each in vectors]
    file.write_text("content,at,vector\nmalaria,,mosquito")
    db.world("words").import_file(file)
    assert db.world("words").list().nodes[0].metadata == {"vector": "mosquito"}
    file.write_text('content,at,vector\na,,NA\nb,,"[3,4]"')
    db.world("gaps").import_file(file)
    assert [(row[6], row[7].get("default")) for row in shown(db.world("gaps"))] == [({}, None), ({}, [3, 4])]


def test_a_token_keeps_to_its_world_and_rights(path, tmp_path, small_pieces):
    with worlddb.open(path, embedder=None) as db:
        expected = fill(db).to_arrow(vectors=True).read_all()
        db.world("other").add("secret")
        db.create_tenant("w")
        tokens = [db.create_token(str(write), tenant="w", write=write).secret for write in (True, False)]
    with (
        serving("serve", path) as server,
        worlddb.connect(server.url, token=tokens[0]) as writer,
        worlddb.connect(server.url, token=tokens[1]) as reader,
    ):
        assert reader.world("w").to_arrow(vectors=True).read_all() == expected
        count = reader.world("w").export(file := tmp_path / "out.parquet")
        imported = writer.world("w/copy").import_file(file)
        assert imported.added + imported.entities == count
        assert writer.world("w/new").add_table(messages()).added == 3
        for call, cause in [
            (lambda: reader.world("w").add_table(messages(), skip_bad=True), "only read"),
            (lambda: writer.world("").add_table(pa.table({"content": ["a"], "world": ["other"]})), "reaches only"),
            (lambda: writer.world("w").add_table(pa.table({"vector_new": [[1.0]]}), skip_bad=True), "not defined"),
            (writer.world("other").to_arrow, "reaches only"),
        ]:
            with pytest.raises(worlddb.Rejected, match=cause):
                call()


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
@pytest.mark.parametrize(
    ("row", "field", "name"),
    [
        ({"text": "a", "speaker": "Nia"}, "content", "text"),
        ({"content": "a", "created_at": "2026-01-05"}, "at", "created_at"),
        ({"content": "a", "embedding": [1.0, 0.5]}, "vector", "embedding"),
        ({"subject": "Nia", "predicate": "job", "value": "potter", "start": "2019"}, "valid_from", "start"),
    ],
)
def test_csv_and_parquet_ask_about_the_same_columns(db, tmp_path, write, row, field, name):
    getattr(pd.DataFrame([row]), write)(file := tmp_path / "rows", index=False)
    with pytest.raises(worlddb.InvalidInput, match=f"--column {field}={name} "):
        db.world().import_file(file)
    assert db.world().import_file(file, columns={field: name}).added == 1
    assert [node.metadata for node in db.world().list().nodes if node.type != "entity"] == [{}]
    assert db.stats().vectors == (field == "vector")


def test_a_frames_other_columns_are_metadata_even_if_named_like_times(db):
    db.world().add_table(pd.DataFrame([{"content": "a", "created_at": "2026-01-05"}]))
    assert [(node.at, node.metadata) for node in db.world().list().nodes] == [(None, {"created_at": "2026-01-05"})]
