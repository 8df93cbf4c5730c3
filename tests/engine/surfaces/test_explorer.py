"""The explorer, driven in headless Chromium and Firefox, and its calls."""

import json
import re
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient
from typer.testing import CliRunner

import worlddb
from browsers import BROWSERS, started
from servers import COMMAND, send, serving
from worlddb.surfaces.cli import app
from worlddb.surfaces.explorer import standalone
from worlddb.surfaces.explorer.calls import CALLS
from worlddb.surfaces.http.tokens import issue_token
from worlddb.upkeep.conflicts import Settle, SettleConflict

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\x1b[31mred\u202e"
AS_TEXT = r"<img src=x onerror=alert(1)><script>alert(2)</script>\x1b[31mred\u202e"
ODD_WORLD = ("odd", f"a/b%2F&#{MARKUP}")


def fill(db):
    nia = db.world("acme/nia")
    turns = [{"speaker": "Nia", "content": f"Remark number {number}."} for number in range(24)]
    turns[12] = {"speaker": "Nia", "content": "The spare key is under the blue flowerpot."}
    said = nia.add(turns, session="chat", at="2025-01-12")
    db.world("acme").define("lives_in", single=True)
    moved = nia.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2024-06-01", sources=said.ids[:1])
    nia.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2023-01-10")
    nia.assert_fact("Nia", "owns", nia.entity("Juniper", kind="cat"))
    nia.assert_facts({"subject": "Juniper", "predicate": "weighed", "value": 2**60 + grams} for grams in range(20))
    for world in ("acme/disputed", "acme/settled"):
        db.world(world).assert_facts(
            {"subject": name, "predicate": "lives_in", "value": town, "valid_from": "2024"}
            for name, town in [("Teo", "Velmar"), ("Teo", "Selk"), ("Orla Venn", "Selk"), ("Orla V.", "Selk")]
        )
    with db.transaction() as tx:
        for number in range(30):
            tx.world(f"many/{number}").add(f"Pallet {number}")
    odd = db.world(ODD_WORLD)
    said = odd.add(f"Beacon {MARKUP}", speaker=MARKUP, session=MARKUP, key=MARKUP, metadata={MARKUP: MARKUP})
    entity = odd.entity(MARKUP, kind=MARKUP)
    odd.define(MARKUP, single=True)
    for value in (MARKUP, "plain"):
        odd.assert_fact(entity, MARKUP, value, valid_from="2024", sources=said.ids)
    odd.link(odd.entity("Twin").id, "same_as", entity.id)
    return moved.tx


@contextmanager
def served(folder):
    store, file = folder / "store.wdb", folder / "tokens"
    with worlddb.open(store, embedder=None, sync=False) as db:
        moved = fill(db)
    tokens = {"root": issue_token(file, "", True), "reader": issue_token(file, "acme", False)}
    with serving("serve", store, "--tokens", file) as server, worlddb.connect(server.url, token=tokens["root"]) as db:
        yield SimpleNamespace(url=server.url, store=store, db=db, moved=moved, **tokens)


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with started(request.param) as browser:
        yield browser


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """One for each browser, since the tests settle what it holds."""
    with served(tmp_path_factory.mktemp("explorer")) as site:
        yield site


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("calls")) as server:
        yield server


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page()
    tab.set_default_timeout(20_000)
    expect.set_options(timeout=20_000)
    tab.faults = []
    tab.on("pageerror", lambda error: tab.faults.append(str(error)))
    tab.on("dialog", lambda dialog: (tab.faults.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda line: "Failed to load resource" in line.text or tab.faults.append(line.text))
    tab.on("request", lambda sent: sent.url.startswith(f"{tab.origin}/") or tab.faults.append(sent.url))
    return tab


@pytest.fixture
def page(site, tab):
    """Signed in for the root. Every test also checks that no script failed, and that nothing came from elsewhere."""
    tab.origin = site.url
    if not tab.url.startswith(site.url) or tab.evaluate("Object.values(sessionStorage)") != [site.root]:
        tab.goto(f"{site.url}/ui/icon.svg")
        tab.evaluate("token => sessionStorage.setItem('worlddb-token', token)", site.root)
    tab.faults.clear()
    yield tab
    assert tab.faults == []


def visit(page, view, world, **options):
    address = f"#/{view}?{urlencode({'world': world, **options})}"
    # Firefox's driver would wait for ever for a load that a new fragment does not bring.
    if page.url.startswith(f"{page.origin}/ui/#"):
        page.evaluate("address => { location.hash = address }", address)
    else:
        page.goto(f"{page.origin}/ui/{address}")
    settle(page)


def press(within, name):
    """By the keyboard."""
    within.get_by_role("link", name=name).or_(within.get_by_role("button", name=name)).first.press("Enter")
    settle(getattr(within, "page", within))


def enter(page, label, text):
    """Key by key: Firefox tells of a change only if keys made it."""
    page.get_by_label(label, exact=True).select_text()
    page.keyboard.type(f"{text}\n")


def settle(page):
    """A view takes the focus when it is shown, so keys must wait for that."""
    page.evaluate("new Promise(done => setTimeout(done))")
    page.locator("main:not([aria-busy])").wait_for()


@contextmanager
def exploring(store, *flags):
    with subprocess.Popen([*COMMAND, "ui", store, "--port", "0", "--json", *flags], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"].removesuffix("/ui/")
        finally:
            process.terminate()


def test_the_tree_has_counts_and_hashes_and_pages(page, site):
    visit(page, "worlds", "acme/nia")
    nia, row = site.db.world("acme/nia"), page.locator(".branch:has([aria-current])")
    expect(row).to_have_text(f"nia{nia.count()}{nia.hash[:12]}")
    expect(page.locator(".memory")).to_have_count(30)
    press(page, "Older memories")
    expect(page.locator(".memory")).to_have_count(nia.count())
    page.get_by_label("With what no longer holds").check()
    expect(page.locator(".memory")).to_have_count(30)
    press(page, "Older memories")
    expect(page.locator(".memory", has_text="Tarnwick")).to_contain_text("does not hold")

    page.get_by_label("Path").fill("many/28")
    page.keyboard.press("Enter")
    expect(row).to_contain_text("28")
    press(page, "More worlds")
    expect(page.locator(".branch a", has_text=re.compile(r"^\d+$"))).to_have_count(30)


def test_the_tree_and_the_menu_work_by_keys(page):
    def focus_after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.locator(":focus")

    visit(page, "worlds", "")
    expect(page.locator(".branch a")).to_contain_text(["root", "acme"])
    page.locator(".branch a").first.focus()
    expect(focus_after("ArrowDown", "ArrowRight")).to_have_text("acme")
    expect(page.locator(".branch a")).to_contain_text(["acme", "nia"])
    expect(focus_after("ArrowRight", "ArrowDown", "Enter")).to_have_attribute("aria-current", "true")
    expect(page.locator("h1")).to_have_text("disputed")
    expect(focus_after("ArrowLeft", "ArrowLeft", "ArrowDown")).to_have_text("many")
    expect(focus_after("2")).to_have_accessible_name("Question")
    expect(focus_after("5")).to_have_value("5")
    focus_after("Escape", "5")
    expect(page.locator("h1")).to_have_text("Review")


def test_a_slow_hash_holds_up_nothing_and_is_asked_for_once(page):
    visit(page, "ledger", "")
    page.reload()
    held = []
    page.route("**/api/hash", lambda route: held.append(route))
    try:
        for world in ("acme", "many/28", "acme/nia"):
            visit(page, "worlds", world)
            expect(page.locator(".branch [aria-current]")).to_have_text(world.split("/")[-1])
        expect(page.locator("main")).to_contain_text("hashing")
        assert len(held) == 1
    finally:
        # This lets the held call go on.
        page.unroute("**/api/hash")
    expect(page.locator(".branch:has([aria-current]) .hash")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("hashing")


def test_a_citation_leads_to_its_turn_and_back(page):
    visit(page, "worlds", "acme/nia")
    expect(page.locator("h1")).to_have_text("nia")
    page.keyboard.press("/")
    expect(page.get_by_label("Question")).to_be_focused()
    page.keyboard.type("Where is the spare key?\n")
    expect(page.locator(".card", has_text="The gate")).to_contain_text("passed")
    expect(page.locator(".lane", has_text="words")).to_contain_text("flowerpot")
    press(page.locator(".pack"), "flowerpot")
    expect(page.locator(".turn[aria-current]")).to_contain_text("blue flowerpot")
    page.reload()
    settle(page)
    press(page, "Earlier turns")
    expect(page.locator(".turn")).to_have_count(21)
    expect(page.locator(".turn .text")).to_contain_text([f"number {each}." for each in range(12)])
    tops = [page.locator(".turn", has_text=f"number {each}.").bounding_box()["y"] for each in (0, 5, 11, 13, 20)]
    assert tops == sorted(tops)
    page.go_back()
    expect(page.get_by_label("Question")).to_have_value("Where is the spare key?")


def test_refusals_errors_and_empty_worlds_say_why(page):
    visit(page, "ask", "acme/nia", question="What is Nia's blood type?")
    shown = page.locator("main > .columns")
    expect(shown).to_contain_text(re.compile("Nothing in this world supports an answer.*A plain search.*Nia"))
    assert not re.search(r"score|\btx\b|lane|NO_EVIDENCE", page.locator("main").inner_text())
    expect(page.locator(".why")).to_contain_text("The gaterefused")
    visit(page, "ask", "acme/disputed", question="Where does Teo live?")
    expect(page.locator("main")).to_contain_text(re.compile("The facts disagree.*Velmar.*Selk"))
    visit(page, "ask", "acme", question="key", valid_at="soon")
    expect(page.get_by_role("alert")).to_contain_text("valid_at")
    visit(page, "memory", "acme", id="0" * 64)
    expect(page.get_by_role("alert")).to_contain_text("There is no node")
    for view, words in [("graph", "no entities"), ("review", "No open conflicts")]:
        visit(page, view, "many/3")
        expect(page.locator("main")).to_contain_text(words)
    for view in ("worlds", "review"):
        visit(page, view, "nowhere")
        expect(page.locator("main")).to_contain_text("No such world")


def test_the_timeline_answers_on_both_axes(page, site):
    visit(page, "timeline", "acme/nia", name="nia")
    press(page, re.compile("^Nia$"))
    verdict = page.locator(".verdict")
    expect(page.locator(".period > text")).to_have_text(["Ostrel", "Tarnwick", "Ostrel"])
    expect(verdict).to_contain_text("Ostrel")
    enter(page, "True at", "2024-03")
    expect(verdict).to_contain_text("Tarnwick")
    page.get_by_label("Known at, slider").press("ArrowLeft")
    expect(verdict).to_contain_text("NO_EVIDENCE")
    page.reload()
    expect(page.locator(".chosen .tx")).to_have_text(f"from tx {site.moved}")
    expect(verdict).to_contain_text("NO_EVIDENCE")
    page.locator(".period", has_text="Tarnwick").click()
    expect(verdict).to_contain_text("Tarnwick")
    page.locator("summary").press("Enter")
    press(page.locator(".periods"), "Ostrel")
    expect(verdict).to_contain_text("Ostrel")


def test_the_graph_leads_to_neighbours_and_pages(page, site):
    visit(page, "graph", "acme/nia", id=site.db.world("acme/nia").entity("Nia").id)
    expect(page.locator("a.node")).to_have_count(3)
    expect(page.locator("a.node.ended")).to_contain_text("Tarnwick")
    page.locator("a.node.entity").press("Enter")
    expect(page.locator("a.node")).to_have_count(16)
    expect(page.locator(".graph")).to_contain_text(str(2**60 + 19))
    press(page, "Older")
    expect(page.locator("a.node")).to_have_count(5)
    expect(page.locator("a.node.entity")).to_contain_text("Nia")


def test_buttons_settle_a_conflict_and_a_proposal(page, site):
    world = site.db.world("acme/settled")
    visit(page, "review", "acme/settled")
    side = page.locator(".option", has_text="Velmar")
    press(side, "Retract")
    assert world.state("Teo", "lives_in").reason == "UNRESOLVED_CONFLICT"
    press(side, "Confirm")
    expect(page.get_by_role("status")).to_contain_text("Retracted")
    assert world.state("Teo", "lives_in").values == ["Selk"]
    press(page, "Merge")
    expect(page.get_by_role("status")).to_have_count(2)
    assert [merge.source.name for merge in world.merges("ACCEPTED")] == ["Orla V."]
    press(page, "Undo the merge")
    expect(page.locator(".merge")).to_contain_text("Parted")
    assert world.merges("ACCEPTED") == []
    press(page, "Merge again")
    expect(page.locator(".merge")).to_contain_text("Merged")
    press(page, "Look again")
    expect(page.locator(".empty strong")).to_have_text(["No open conflicts", "No merge proposals"])
    page.get_by_text("Accepted merges").press("Enter")
    press(page, "Undo the merge")
    expect(page.locator(".merge")).to_contain_text("Parted")
    assert len(world.merges("UNDONE")) == 1
    press(page, "Look again")
    page.get_by_text("Undone merges").press("Enter")
    press(page, re.compile("^Merge$"))
    expect(page.locator(".merge")).to_contain_text("Merged")


def test_two_events_that_contradict_are_listed_and_settled(page, site):
    world = site.db.world("gate")
    opened, shut = world.add(["The gate is open.", "The gate is shut."]).ids
    world.link(shut, "contradicts", opened)
    visit(page, "review", "gate")
    expect(page.locator(".claim")).to_have_text(["The gate is shut.", "The gate is open."])
    side = page.locator(".option", has_text="is open")
    press(side, "Retire")
    page.keyboard.press("Escape")
    press(side, "Retire")
    press(side, "Confirm")
    press(page, "Look again")
    expect(page.locator("main")).to_contain_text("No open conflicts")
    assert [node.id for node in world.list().nodes] == [shut]


def dispute(site, name):
    rows = [("Teo", "Velmar"), ("Teo", "Selk"), ("Orla Venn", "Selk"), ("Orla V.", "Selk")]
    facts = [{"subject": who, "predicate": "lives_in", "value": town, "valid_from": "2024"} for who, town in rows]
    world = site.db.world(name)
    world.define("lives_in", single=True)
    return world, world.assert_facts(facts).ids


def test_a_double_click_is_one_press(page, site):
    world, _ = dispute(site, "doubled")
    visit(page, "review", "doubled")
    page.get_by_role("button", name="Retract").first.dblclick()
    expect(page.get_by_role("button", name="Confirm")).to_be_visible()
    assert world.state("Teo", "lives_in").reason == "UNRESOLVED_CONFLICT"
    page.wait_for_timeout(600)
    page.get_by_role("button", name="Merge", exact=True).dblclick(delay=120)
    expect(page.locator(".merge")).to_contain_text("Merged")
    assert len(world.merges("ACCEPTED")) == 1


def test_a_conflict_that_was_settled_elsewhere_is_not_settled_again(page, site):
    world, (velmar, *_) = dispute(site, "stale")
    visit(page, "review", "stale")
    side = page.locator(".option", has_text="Selk")
    press(side, "Retract")
    tx = world.retract(velmar).tx
    press(side, "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("Already settled")
    assert (world.state("Teo", "lives_in").values, site.db.head().tx) == (["Selk"], tx)
    expect(page.locator("main")).to_contain_text("No open conflicts")


def test_a_write_between_the_check_and_the_commit_is_seen(db, monkeypatch):
    world, (velmar, selk, *_) = dispute(SimpleNamespace(db=db), "raced")
    prepare, others = SettleConflict.prepare, [velmar]

    def overtaken(write):
        prepare(write)
        world.retract(others.pop())

    monkeypatch.setattr(SettleConflict, "prepare", overtaken)
    with pytest.raises(worlddb.Rejected, match="Already settled"):
        db._executor.run(Settle(("raced",), selk, True))
    assert world.state("Teo", "lives_in").values == ["Selk"]


def test_a_view_follows_the_head_and_recovers_by_itself(page, site):
    visit(page, "ledger", "")
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.get_by_role("note")).to_contain_text("does not answer")
    site.db.world("later").add("A late write.")
    page.unroute("**/v1/**")
    expect(page.locator(".root")).to_have_text(site.db.head().root)
    expect(page.get_by_role("note")).to_be_hidden()


def test_a_write_elsewhere_leaves_the_focus_in_the_menu(page, site):
    visit(page, "ledger", "")
    link = page.get_by_role("navigation", name="Views").get_by_role("link", name="Review")
    link.focus()
    site.db.world("later").add("Another late write.")
    expect(page.locator(".root")).to_have_text(site.db.head().root)
    expect(link).to_be_focused()


def test_a_list_is_by_date_has_filters_and_keeps_the_readers_place(page, site):
    outer = site.db.world("dated")
    outer.add([{"content": f"Row {n}", "speaker": "AB"[n % 2]} for n in range(70)], at="2025-05-01")
    outer.world("older").add("From long ago", at="2020-01-01")
    visit(page, "worlds", "dated")
    for _ in range(2):
        count = page.locator(".memory").nth(29).wait_for() or page.locator(".memory").count()
        press(page, "Older memories")
        page.locator(".memory").nth(count).wait_for()
    expect(page.locator(".memory").last).to_contain_text("From long ago")
    page.locator(".memory", has_text=re.compile("Row 3$")).click()
    expect(page.locator(".turn[aria-current]")).to_contain_text("Row 3")
    page.go_back()
    expect(page.locator(":focus")).to_have_text(re.compile("Row 3$"))
    expect(page.locator(":focus")).to_be_in_viewport()
    page.get_by_label("This world only").check()
    page.get_by_text("Filters").click()
    enter(page, "Before", "2021")
    expect(page.locator("main")).to_contain_text("No memory here passes these filters")
    page.get_by_label("This world only").uncheck()
    expect(page.locator(".memory")).to_have_count(1)


def test_a_turn_is_corrected_in_its_place_and_erased(page, site):
    world = site.db.world("edited")
    ids = world.add(["First", "Secnod", "Third"], session="s").ids
    visit(page, "memory", "edited", id=world.amend(ids[1], "Scond").ids[0])
    page.get_by_text("Correct it").press("Enter")
    # Key by key, since a digit is also the shortcut to a view.
    page.get_by_label("The right wording").select_text()
    page.keyboard.type("Second 2")
    expect(page.get_by_label("The right wording")).to_have_value("Second 2")
    press(page, "Save the correction")
    expect(page.locator(".turn .text")).to_have_text(["First", "Second 2", "Third"])
    page.locator("a.turn").first.press("Enter")
    expect(page.locator(".turn[aria-current]")).to_contain_text("First")
    expect(page.locator(".turn .text")).to_have_text(["First", "Second 2", "Third"])
    press(page, "Erase")
    assert world.count() == 3
    press(page, "Confirm")
    expect(page.get_by_role("status")).to_contain_text("Erased 1 memory")
    assert world.count() == 2


def test_evidence_at_the_end_of_a_long_turn_is_shown_and_marked(page, site):
    site.db.world("long").add("We talked about the weather again. " * 90 + "The kiln stands on the sixth floor.")
    visit(page, "ask", "long", question="Which floor is the kiln on?")
    expect(page.locator(".pack mark")).to_have_text("The kiln stands on the sixth floor.")
    press(page.locator(".pack"), "kiln")
    expect(page.locator(".turn mark")).to_have_text("The kiln stands on the sixth floor.")
    expect(page.locator(".turn mark")).to_be_in_viewport()


def test_each_line_of_the_graph_has_its_standing_and_its_direction(page, site):
    world = site.db.world("pairs-drawn")
    ann, bo = world.entity("Ann"), world.entity("Bo")
    world.assert_fact(ann, "manages", bo, valid_from="2020", valid_to="2021")
    world.assert_fact(bo, "manages", ann, valid_from="2021")
    world.link(world.entity("Zed").id, "same_as", ann.id)
    visit(page, "graph", "pairs-drawn", id=ann.id)
    titles = ["manages from Bo: holds", "manages to Bo: does not hold", "same_as from Zed: proposed"]
    assert sorted(page.locator(".step title").all_text_contents()) == titles
    dashes = page.locator(".step .edge").evaluate_all("all => all.map(each => getComputedStyle(each).strokeDasharray)")
    assert len(set(dashes)) == 3


def test_part_of_a_name_and_times_as_the_page_writes_them(page, site):
    site.db.world("typed").assert_fact("Fannie Oak", "plays", "oboe", valid_from="2020-03-01T10:00+02:00")
    visit(page, "timeline", "typed", name="Fann")
    press(page, "Fannie Oak")
    expect(page.locator(".plot")).to_contain_text("2024")
    typed = {
        "2020-03-01 09:59 +02:00": "NO_EVIDENCE",
        "2020-03-01 08:00 UTC": "oboe",
        "2019": "NO_EVIDENCE",
        "now": "oboe",
    }
    enter(page, "Known at", "now")
    for time, said in typed.items():
        enter(page, "True at", time)
        expect(page.locator(".verdict")).to_contain_text(said)


def test_the_ledger_fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    try:
        visit(page, "ledger", "")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator(".commits ul li > :nth-child(3)").first.bounding_box()["width"] > 250
    finally:
        page.set_viewport_size(size)


def test_a_profile_and_the_operators_view(page):
    visit(page, "profile", "acme/nia", subject="Nia")
    expect(page.locator(".pack")).to_contain_text("Ostrel")
    visit(page, "server", "")
    expect(page.locator("tr", has_text="purge")).to_contain_text("waiting for")
    expect(page.locator("tr", has_text="acme")).to_contain_text("kB")


def test_the_ledger_shows_commits_and_verifies(page, site):
    head = site.db.head()
    visit(page, "ledger", "")
    expect(page.locator(".root")).to_have_text(head.root)
    for shown in range(15, head.tx, 15):
        expect(page.locator(".commits > li")).to_have_count(shown)
        press(page, "Earlier commits")
    expect(page.locator(".commits > li")).to_have_count(head.tx)
    expect(page.locator(".commits > li").last).to_contain_text("24 events in all")
    press(page, "Verify")
    expect(page.locator(".outcome")).to_contain_text("The store agrees with its log")


def test_markup_and_escapes_stay_text_in_every_view(page, site):
    def shows_text(selector):
        expect(page.locator(selector).first).to_contain_text(AS_TEXT)
        assert page.locator(".stage img, .stage script").count() == 0
        assert not re.search("[\x1b\u202e]", page.locator("html").text_content())

    visit(page, "worlds", "odd")
    press(page.locator(".tree"), "<img")
    for selector in ("h1", "#path", ".branch [aria-current]", ".rows"):
        shows_text(selector)
    page.reload()
    expect(page.locator(".heading p")).to_contain_text(f"{site.db.world(ODD_WORLD).count()} memories")
    press(page, "Ask")
    page.get_by_label("Question").fill("beacon")
    page.keyboard.press("Enter")
    shows_text(".lane")
    page.get_by_text("How this was decided").press("Enter")
    page.locator(".lane a").first.press("Enter")
    shows_text(".turn .text")
    press(page, "Timeline")
    press(page.locator(".tiles"), "<img")
    for selector in (".tabs", ".plot", ".answer", "h1"):
        shows_text(selector)
    press(page, "Show the graph")
    shows_text(".graph")
    press(page, "Review")
    shows_text(".options")
    shows_text(".pair")
    site.db.world(ODD_WORLD).add(MARKUP)
    press(page, "Ledger")
    shows_text(".commits")


def test_the_browser_refuses_to_turn_a_string_into_markup(browser, site):
    # In a tab of its own, since the browser logs the refusal later, where another test would take it for a fault.
    with closing(browser.new_page()) as page:
        page.goto(f"{site.url}/ui/")
        refusal = page.evaluate("try { document.body.innerHTML = 'x' } catch (error) { error.message }")
    assert re.search("TrustedHTML|Sink type mismatch", refusal)


def test_a_token_sees_only_what_it_may(page, site):
    visit(page, "worlds", "")
    press(page, "Forget the token")
    for token, shown in [("wdb_wrong", page.get_by_role("alert")), (site.reader, page.locator("h1"))]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(shown).to_be_visible()
    expect(page.locator(".branch a")).to_have_text(["acme", "nia", "disputed", "settled"])
    kept = page.evaluate("[Object.values(sessionStorage), localStorage.length, document.cookie]")
    assert kept == [[site.reader], 0, ""] and site.reader not in page.url
    visit(page, "review", "acme/disputed")
    expect(page.get_by_role("button", name="Keep apart")).to_be_disabled()
    expect(page.locator("main .notice")).to_contain_text("This token can only read")
    visit(page, "ledger", "acme")
    expect(page.locator("main")).to_contain_text("use a token for the root world")
    visit(page, "worlds", "many")
    expect(page.get_by_role("alert")).to_contain_text("reaches only the world 'acme'")
    press(page, "Go to the top")
    expect(page.locator("h1")).to_have_text("acme")


def test_the_pages_own_calls_are_confined_and_unlisted(server):
    foreign = server.db.world(ODD_WORLD).entity("Twin").id
    body, bearer = (
        {"id": foreign, "ids": [foreign], "predicate": "p", "query": "a"},
        {"authorization": f"Bearer {server.reader}"},
    )
    by_id = ["nodes", "subject", "point", "beliefs", "neighbours", "turns"]
    for name in CALLS:
        assert send(server.url, f"/ui/api/{name}", body)[0] == 401
        assert send(server.url, f"/ui/api/{name}", body | {"world": ["odd"]}, **bearer)[0] == 403
    for name in by_id:
        assert send(server.url, f"/ui/api/{name}", body | {"world": ["acme"]}, **bearer)[0] == 404
        assert send(server.url, f"/ui/api/{name}", {"world": ["acme"], "ids": ["x"]}, **bearer)[0] == 400
    assert not [path for path in send(server.url, "/openapi.json")[1]["paths"] if path.startswith("/ui")]
    assert [send(server.url, path)[0] for path in ("/ui", "/ui/", "/ui/../site.py")] == [307, 200, 404]


def test_ui_only_reads_a_store_that_another_process_holds(page, db, path):
    fill(db)
    with exploring(path, "--world", "acme/disputed") as page.origin:
        page.goto(page.origin)
        expect(page.locator("h1")).to_have_text("disputed")
        press(page, "Review")
        expect(page.locator("main .notice")).to_contain_text("Another process has this store open")
        expect(page.get_by_role("button", name="Retract").first).to_be_disabled()
        assert send(page.origin, "/v1/store/verify", {})[1]["ok"]


def test_ui_writes_to_a_free_store_and_through_its_server(db, path):
    fill(db)
    (merge,) = db.world("acme/disputed").merges()
    teo = db.world("acme/disputed").entity("Teo")
    db.close()
    with standalone.exploring(path, ()) as first, standalone.exploring(path, ()) as second:
        owner, guest = (TestClient(each, "http://127.0.0.1") for each in (first, second))
        for client, verb in [(guest, "reject_merge"), (owner, "accept_merge"), (guest, "undo_merge")]:
            assert client.post("/ui/api/about", json={}).json()["read_only"] is None
            assert client.post(f"/v1/{verb}", json={"id": merge.id}).status_code == 200
        body = {"world": ["acme", "disputed"], "id": teo.id, "ids": [teo.id], "predicate": "lives_in", "query": "e"}
        for name in CALLS.keys() - {"settle"}:
            direct, relayed = (client.post(f"/ui/api/{name}", json=body) for client in (owner, guest))
            assert (direct.status_code, direct.json()) == (200, relayed.json())
        (conflict,) = guest.post("/ui/api/conflicts", json=body).json()["conflicts"]
        assert guest.post("/ui/api/settle", json={"id": conflict["sides"][0]["node"]["id"]}).status_code == 200
        assert owner.post("/ui/api/conflicts", json=body).json()["conflicts"] == []
        assert owner.post("/v1/erase_all", json={}).status_code == 404


def test_ui_never_creates_a_store(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for folder in (tmp_path / "missing.wdb", tmp_path):
        result = CliRunner().invoke(app, ["ui", str(folder), "--port", "0", "--json"])
        assert json.loads(result.stdout)["error"] == "InvalidInput"
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_merge_proposals_come_in_pages(server):
    world, bearer = server.db.world("pairs"), {"authorization": f"Bearer {server.root}"}
    ids = [world.entity(f"Bay {number}").id for number in range(13)]
    world.link_many((each, "same_as", ids[0]) for each in ids[1:])
    first = send(server.url, "/ui/api/merges", {"world": ["pairs"]}, **bearer)[1]
    rest = send(server.url, "/ui/api/merges", {"world": ["pairs"], "cursor": first["cursor"]}, **bearer)[1]
    assert [merge["id"] for merge in first["merges"] + rest["merges"]] == [merge.id for merge in world.merges()]
    assert (len(rest["merges"]), rest["cursor"]) == (2, None)
