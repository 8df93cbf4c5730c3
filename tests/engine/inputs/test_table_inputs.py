"""Data frames, arrays and their scalars give their rows and values, or `InvalidInput`."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import worlddb
from stores import every_node, texts

COLUMNS = {"content": ["tea", "rye"], "key": ["a", None], "at": [datetime(2026, 6, 8, tzinfo=UTC), None]}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pl.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).to_dict("records"),
        pd.DataFrame(COLUMNS).to_records(index=False),
        [row for _, row in pd.DataFrame(COLUMNS).iterrows()],
    ],
)
def test_a_table_is_added_by_rows(db, table):
    db.world().add(table)
    assert [(node.text, node.key, node.at) for node in every_node(db.world())] == list(
        zip(*COLUMNS.values(), strict=True)
    )


def test_a_series_is_a_column_unless_its_labels_are_fields(db):
    for series in (pd.Series(["a", "b"]), pl.Series(["c"]), np.array(["d"]), pd.DataFrame(COLUMNS).iloc[0]):
        db.world().add(series)
    assert texts(every_node(db.world())) == ["a", "b", "c", "d", "tea"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_facts_searches_and_ids_come_in_frames_too(db, frame):
    world = db.world("a")
    ids = world.assert_facts(frame({"subject": ["Nia"], "predicate": ["age"], "value": [31], "valid_to": [None]})).ids
    assert world.get(ids[0]).fact.value == 31
    assert [len(hits) for hits in db.search_many(frame({"world": ["a", "b"], "query": ["age", "age"]}))] == [1, 0]
    for call in (world.erase, world.link_many):
        with pytest.raises(worlddb.InvalidInput):
            call(frame({"id": list(ids)}))
    world.erase(frame({"id": list(ids)})["id"])
    assert world.count("fact") == 0


@pytest.mark.parametrize(
    "items",
    [
        COLUMNS,
        {"content": ["tea", "rye"]},
        pd.DataFrame(COLUMNS).to_dict(),
        pd.DataFrame(COLUMNS).to_dict("series"),
        pd.DataFrame({"text": ["tea"]}),
        pd.DataFrame([["a", "b"]], columns=["content", "content"]),
        pl.DataFrame(COLUMNS).lazy(),
        np.array("tea"),
        np.array([["tea", "a"]]),
    ],
)
def test_columns_are_never_stored_as_text(db, items):
    with pytest.raises(worlddb.InvalidInput):
        db.world().add(items)


@pytest.mark.parametrize("missing", [pd.NaT, pd.NA, np.nan, np.datetime64("NaT", "s"), np.timedelta64(1, "ns")])
def test_what_is_no_value_is_refused_everywhere(db, missing):
    world = db.world()
    calls = [lambda name=name: world.add("tea", **{name: missing}) for name in ("at", "key", "type", "speaker")]
    calls += [lambda: world.add("tea", metadata={"due": missing}), lambda: world.assert_fact("Nia", "due", missing)]
    calls += [
        lambda: world.list(since=missing),
        lambda: world.count(where={"a": missing}),
        lambda: db.world((missing,)),
    ]
    for call in calls:
        with pytest.raises(worlddb.InvalidInput):
            call()


@pytest.mark.parametrize(
    "time", [pd.Timestamp("2026-06-08T09:00:00.000001"), np.datetime64("2026-06-08T09:00:00.000001", "ns")]
)
def test_scalars_become_pythons_own(db, time):
    metadata = {"due": time, "n": np.int64(3), "sizes": np.array([1.5, 2])}
    node = db.world().get(db.world().add("tea", at=time, key=np.int64(7), metadata=metadata).ids[0])
    assert (node.at, node.key) == (datetime(2026, 6, 8, 9, 0, 0, 1, UTC), "7")
    assert node.metadata == {"due": "2026-06-08T09:00:00.000001", "n": 3, "sizes": [1.5, 2]}


def test_a_frame_of_queries_is_not_searched_by_its_column_names(db):
    db.world("a").add(["query", "crate"])
    frame = pd.DataFrame({"query": ["crate"]})
    assert [hits[0].text for hits in db.world("a").search_many(frame["query"])] == ["crate"]
    with pytest.raises(worlddb.InvalidInput, match="must be a string"):
        db.world("a").search_many(frame)
