"""Tables of facts and of messages, as people save them."""

from itertools import count
from pathlib import Path

import pytest

import worlddb

HEADER = "subject,predicate,value,valid_from,valid_to\n"
TABLE = (
    "subject,predicate,value,valid_from,valid_to,note\n"
    "Zoë,badge,007,2019-01-25,2021-06-30,\n"
    'Zoë,motto,"Tea\nfirst",2022-03-14,,said often\n'
)


@pytest.fixture
def load(db, tmp_path):
    names = count()

    def load(text, world=None, **options):
        (tmp_path / "table").write_bytes(text.encode())
        world = world or db.world(str(next(names)))
        return world, world.import_file(tmp_path / "table", **options)

    return load


def stored(world):
    return [(each.text, each.at, each.key, each.metadata) for each in world.list(include_superseded=True).nodes]


def test_cells_stay_text_and_other_columns_are_kept(load):
    world, report = load(TABLE)
    assert report == worlddb.Imported(2, entities=1)
    assert world.state("Zoë", "badge", valid_at="2020").values == ["007"]
    assert [each.metadata for each in world.list(type="fact").nodes] == [{"note": "said often"}]
    assert load(TABLE, world)[1] == worlddb.Imported(0, 2)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + TABLE, {}),
        (TABLE.replace("\n", "\r\n"), {}),
        (TABLE.replace(",", ";"), {}),
        ("sep=;\n" + TABLE.replace(",", ";"), {}),
        (TABLE.replace(",", "\t"), {}),
        (TABLE.replace(",", ", "), {}),
        (TABLE.replace("\nZoë,motto", f"\n{HEADER[:-1]},note\nZoë,motto").replace("30,\n", "30\n"), {}),
        (TABLE.replace(HEADER[:-1] + ",note", "Subject,PREDICATE,Value,Valid From,Valid-To,Note"), {}),
        ('"Staff, 2026"\n,,,,,\n' + TABLE.replace("\nZ", "\n\n,,,,,\nZ"), {}),
        (TABLE.replace("2019-01-25", "25 Jan 2019").replace("2021-06-30", "6/30/2021"), {}),
        (TABLE.replace("2022-03-14,", "14.03.2022,Present"), {"date_order": "dmy"}),
        (
            TABLE.replace("subject", "Who").replace("valid_to", "End"),
            {"columns": {"subject": "who", "valid_to": "End"}},
        ),
    ],
)
def test_a_table_saved_another_way_gives_the_same_store(load, text, options):
    assert stored(load(text, **options)[0]) == stored(load(TABLE)[0])


def test_a_table_with_no_header_is_mapped_by_number(load):
    world, _ = load("likes,Nia,tea\nlikes,Ben,milk\n", columns={"subject": 2, "predicate": 1, "value": 3})
    assert [world.state(name, "likes").values for name in ("Nia", "Ben")] == [["tea"], ["milk"]]


@pytest.mark.parametrize(
    ("end", "after"),
    [
        ("2019", "2020-01-01T00:00"),
        ("2019-02", "2019-03-01T00:00"),
        ("Dec 2019", "2020-01-01T00:00"),
        ("2019-01-01", "2019-01-02T00:00"),
        ("28/02/2019 00:00:00", "2019-03-01T00:00"),
        ("2019-02-28 17:30", "2019-02-28T17:30"),
        ("9999-12-31", None),
    ],
)
def test_an_inclusive_end_covers_its_year_month_or_day(load, end, after):
    (period,) = load(f"{HEADER}Nia,job,potter,2019,{end}", inclusive_end=True)[0].history("Nia", "job")
    assert (period.valid_to and period.valid_to.isoformat()[:16]) == after


@pytest.mark.parametrize(("order", "month"), [("dmy", 4), ("MDY", 3)])
def test_the_order_of_a_date_is_as_stated(load, order, month):
    world, _ = load(f"{HEADER}Nia,job,potter,03/04/2026,", date_order=order)
    assert world.history("Nia", "job")[0].valid_from.month == month


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}Nia,job,potter,03/04/2026,", "Line 2: .*--date-order"),
        (f"{HEADER}Nia,job,potter,2019,2019", "Line 2: .*--inclusive-end"),
        (",who,what,which\n0,Nia,job,\n", "columns are who, what, which"),
        ("who, what, which\nNia, job, potter\n", "columns are who, what, which"),
        ("subject,predicate,value,Start Date (UTC)\nNia,job,potter,2019\n", "--column valid_from="),
        ("who;what;which\nNia;job;potter\n", "columns are who, what, which.*--column subject="),
        ("subject,predicate,value,Start\nNia,job,potter,2019\n", "--column valid_from=start"),
        ("subject,predicate,value,Value\nNia,job,a,b\n", "two columns named 'value'"),
        (f'{HEADER}Nia,job,"potter,2019,\nBen,job,cook,2019,\n', "Line 2: Its quotes"),
    ],
)
def test_what_could_be_misread_is_never_skipped(db, load, text, message):
    with pytest.raises(worlddb.InvalidInput, match=message):
        load(text, skip_bad=True)
    assert db.head().tx == 0


def test_every_row_is_accounted_for(load):
    rows = [
        "a,2019,2018",
        "b,2019-02-30,",
        ",2019,",
        "c,,1999",
        "d,2019,2019",
        "2019,2020",
        "e,f,2019,2020",
        '"g"h,2019,',
    ]
    text = HEADER + "".join(f"Nia,job,{row}\n" for row in [*rows, "potter,2019,", "potter,2019,"])
    with pytest.raises(worlddb.InvalidInput, match=r"^Line 2: It ends \(2018\) before it starts"):
        load(text, inclusive_end=False)
    _, report = load(text, inclusive_end=False, skip_bad=True)
    assert (report.added, report.skipped) == (2, 8)
    assert [fault.partition(":")[0] for fault in report.bad] == [f"Line {n}" for n in range(2, 10)]


def test_a_reused_key_is_found_before_anything_is_written(load):
    world, _ = load("key,subject,predicate,value\nk,Nia,job,potter\n")
    with pytest.raises(worlddb.Rejected, match=r"^Line 3: The key 'k'"):
        load("key,subject,predicate,value\nj,Ben,job,cook\nk,Nia,job,cook\n", world)
    assert world.count("fact") == 1


def test_a_table_of_messages(load):
    world, _ = load("Speaker;Text;Sent\nNia;Hello, Ben;8 May 2023\n", columns={"content": "Text", "at": "Sent"})
    assert [(each.speaker, each.text, each.at.day) for each in world.list().nodes] == [("Nia", "Hello, Ben", 8)]


PRICES = "symbol,date,price,volume\nKLN,Jan 1 2000,39.80,7\nKLN,Feb 1 2000,,8\nTotal,,39.80,15\n"


def test_a_columns_name_can_be_the_predicate(load):
    world, report = load(PRICES, predicate="price", columns={"subject": "symbol", "valid_from": "date"})
    assert (report.added, report.reasons) == (1, {"rows with no value": 1, "rows of totals": 1})
    assert [(text, at.month, metadata) for text, at, _, metadata in stored(world) if at] == [
        ("KLN price: 39.80", 1, {"volume": "7"})
    ]
    world, _ = load(PRICES, predicate="costs", columns={"subject": "symbol", "value": "price", "valid_from": "date"})
    assert world.state("KLN", "costs").values == ["39.80"]
    with pytest.raises(worlddb.InvalidInput, match="valid_from=date"):
        load(PRICES, predicate="price", columns={"subject": "symbol"})


def test_with_a_subject_alone_each_other_column_is_a_predicate(load):
    world, _ = load(PRICES, columns={"subject": "symbol", "valid_from": "date"})
    assert [each.text for each in world.list(type="fact").nodes] == [
        "KLN price: 39.80",
        "KLN volume: 7",
        "KLN volume: 8",
    ]


def test_a_value_that_names_an_entity_leads_to_it_and_stays_text(db, load):
    def near(world, name):
        found = world.query(world.entity(name).id).traverse("about", direction="both", depth=4).filter(type="entity")
        return {node.text for node in found.run().nodes}

    world, _ = load(
        "subject,predicate,value\nNia,works_at,Kilns\nKilns,is_in,Ostrel\nOstrel,size,9\nBen,likes,Kilns!\n"
    )
    other, _ = load("subject,predicate,value\nZoë,works_at,Kilns\n")
    assert near(world, "Nia") == near(world, "Ostrel") == {"Nia", "Kilns", "Ostrel"}
    assert world.state("Nia", "works_at").values == ["Kilns"]
    from_root = db.world().query(other.entity("Zoë").id).traverse("about", direction="both", depth=4)
    assert len(from_root.run().nodes) == 2
    world.erase(world.facts("Nia").nodes[0].id)
    assert near(world, "Ostrel") == {"Kilns", "Ostrel"}


@pytest.mark.parametrize(
    ("text", "options", "metadata"),
    [
        ('content\nHello, Ben\n"Two\nlines"\n', {}, {}),
        ('"content"\n"Hello, Ben"\n"Two\nlines"\n', {}, {}),
        ('Text\nHello, Ben\n"Two\nlines"\n', {"columns": {"content": "text"}}, {}),
        ('"Hello, Ben"\n"Two\nlines"\n', {"columns": {"content": 1}}, {}),
        ('content,vector\n"Hello, Ben","[1, 0]"\n"Two\nlines","[0, 1]"\n', {}, {}),
        ('id,content\n7,"Hello, Ben"\n7,"Two\nlines"\n', {}, {"id": "7"}),
    ],
)
def test_content_needs_no_other_field(load, text, options, metadata):
    nodes = load(text, **options)[0].list().nodes
    assert [(each.text, each.metadata) for each in nodes] == [("Hello, Ben", metadata), ("Two\nlines", metadata)]


def test_a_file_named_as_a_table_is_never_taken_for_notes(db, tmp_path):
    (file := tmp_path / "rows.csv").write_text("text\nOne\nTwo\n")
    with pytest.raises(worlddb.InvalidInput, match="--column content=text"):
        db.world().import_file(file)
    file.write_text("Content\nOne\nTwo\n")
    assert db.world().import_file(file).added == 2
    assert db.world("notes").import_file(file.rename(tmp_path / "notes.txt")).added == 1


def test_columns_name_the_fields_of_json_records(load):
    text = '{"Body": "Hello", "who": "Nia", "created_at": "2026-01-05", "content": 7, "tags": ["a"]}\n{"Body": "Bye"}'
    columns = {"content": "body", "speaker": "who"}
    for each in (text, f"[{text.replace(chr(10), ',')}]"):
        first, second = load(each, columns=columns)[0].list().nodes
        assert (first.text, first.speaker, first.at.day, second.text) == ("Hello", "Nia", 5, "Bye")
        assert first.metadata == {"other_content": 7, "tags": ["a"]}
    assert stored(load(text, columns=columns | {"at": ""})[0])[0][1] is None
    world, _ = load('{"s": "Nia", "p": "age", "value": 7, "by": "hr"}', columns={"subject": "s", "predicate": "p"})
    assert world.state("Nia", "age").values == [7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"content": "bdy"}}, "Line 1: It has no field 'bdy'.*body, date"),
        ({"columns": {"content": "body", "at": "day"}}, "No record has the field 'day'"),
        ({"columns": {"content": "body"}, "skip_bad": True}, "--column at=date"),
        ({"columns": {"content": "body", "valid_to": "date"}}, "read as a message"),
        ({"columns": {"content": "body", "vector": "date"}}, "not from JSON"),
        ({"columns": {"content": "body"}, "format": "text"}, "--column is for a table or JSON"),
        ({"predicate": "body"}, "--predicate is for a table"),
    ],
)
def test_an_option_that_does_not_fit_json_says_so(db, load, options, message):
    with pytest.raises(worlddb.InvalidInput, match=message):
        load('{"body": "Hello", "date": "2026-01-05"}\n', **options)
    assert db.head().tx == 0


def test_a_recording_has_no_columns(db):
    with pytest.raises(worlddb.InvalidInput, match="MCAP, which has no columns"):
        db.world().import_file(Path(__file__).parents[3] / "examples/patrol.mcap", columns={"content": "msg"})
