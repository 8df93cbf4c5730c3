"""A standby: in real processes with kills and a cut link, and in this one where a test must hold it at a step."""

import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
from pyroaring import BitMap

import worlddb
from servers import COMMAND, command, link_to, send, serving
from stores import HashedWords, every_node, files_holding, texts, wait_until
from worlddb.api.opening import open_local
from worlddb.jobs import pruning, purging
from worlddb.models.embedding import Default
from worlddb.remote import standby as following
from worlddb.remote.access import Access
from worlddb.remote.gateway import Gateway
from worlddb.upkeep.standby import copies, primary
from worlddb.upkeep.standby.messages import Promote
from worlddb_ledger import Family

pytestmark = pytest.mark.long


def fill(db, name, count=3):
    world = db.world(name)
    world.define("lives_in", single=True)
    said = world.add([f"{name} said {n}" for n in range(count)], session="s", vectors={"image": np.eye(count, 8) + 1})
    world.assert_fact("Nia", "lives_in", name, sources=said.ids[:1])
    return said.ids


def answers(db):
    world = db.world()
    return db.head(), world.hash, every_node(world), world.search("said"), world.facts()


def is_level(standby, db):
    with suppress(worlddb.Unavailable):
        return standby.head() == db.head() and answers(standby) is not None


def test_it_follows_through_a_cut_link_and_kills_and_is_promoted(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    with serving("serve", first) as server, worlddb.connect(server.url) as db, link_to(server.url) as link:
        secret = db.world("a").add("The code is zqsecret.").ids
        with serving("serve", second, "--follow", link.url) as follower, worlddb.connect(follower.url) as standby:
            fill(db, "Oslo")
            wait_until(lambda: is_level(standby, db))
            status, reply = send(follower.url, "/v1/add", {"items": "x"})
            assert (status, "is a standby" in reply["message"]) == (400, True)
            link.left["down"] = 100
            wait_until(lambda: standby.stats().standby.error)
            db.world("a").erase(secret)
            assert standby.world("a").count() == 1
            link.left["down"] = 10**9
            wait_until(lambda: is_level(standby, db))
            wait_until(lambda: standby.stats().standby.error is None)
            fill(db, "Rome")
            follower.kill()
        server.kill()
        server.wait()
        with (
            serving("serve", second, "--follow", link.url) as follower,
            worlddb.connect(follower.url) as standby,
            serving("serve", first, "--port", urlsplit(server.url).port) as server,
        ):
            fill(db, "Kyiv")
            wait_until(lambda: is_level(standby, db))
            assert answers(standby) == answers(db)
            server.kill()
            assert command("promote", second)["epoch"] == 2
            assert not files_holding(second / "ledger", b"zqsecret")
            fill(standby, "Lima")
            assert (standby.stats().standby, standby.verify().problems) == (None, [])


class Direct:
    """A transport to a store in this process."""

    where = "the primary"

    def __init__(self, db):
        self.db, self.calls_left = db, float("inf")

    def connect(self):
        return self

    def exchange(self, call):
        if self.calls_left <= 0:
            raise ConnectionError("cut")
        self.calls_left -= 1
        return Gateway(self.db._executor, batches=False).answer(call, Access())[0]

    def close(self):
        pass


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_POLL_S", 0.005)
    monkeypatch.setattr(following, "_RETRY_MOST_S", 0.01)
    monkeypatch.setattr(following, "_PATIENCE_S", 0.05)

    @contextmanager
    def follow(db, name="standby", **options):
        link = Direct(db)
        executor = following.Standby(partial(open_local, tmp_path / name, **{"embedder": None} | options), link)
        with worlddb.Database(executor) as standby:
            standby.link = link
            yield standby

    return follow


def setting(db, name):
    return db._executor.use(lambda store, _: store.ledger.source.get(Family.SETTINGS, name), None)


def set_settings(db, rows):
    db._executor._store.ledger.maintain(lambda draft: draft.overlay.changes[Family.SETTINGS].update(rows))


def test_a_copy_of_many_pages_and_the_commits_after_it_give_the_same_store(db, follow, monkeypatch):
    monkeypatch.setattr(copies, "_PAGE_BYTES", 300)
    db.world("Oslo").erase(fill(db, "Oslo")[1:])
    with follow(db) as standby:
        db.world("Rome").amend(fill(db, "Rome", 8)[0], "Rome said otherwise")
        db.world("Oslo").erase_all()
        wait_until(lambda: is_level(standby, db))
        assert answers(standby) == answers(db)
        found = [each.world().search(vector=np.ones(8), space="image") for each in (standby, db)]
        assert found[0] == found[1] != []
        assert standby.verify().problems == []
        assert standby.stats().standby.lag_commits == 0


def test_an_erasure_reaches_its_files_by_itself(db, follow, tmp_path, monkeypatch):
    monkeypatch.setattr(purging, "_QUIET_S", 0.01)
    secret = db.world("a").add("The code is zqsecret.").ids
    with follow(db) as standby:
        assert files_holding(tmp_path / "standby", b"zqsecret")
        db.world("a").erase(secret)
        wait_until(lambda: is_level(standby, db) and not standby.stats().erased_awaiting_optimize)
        assert not files_holding(tmp_path / "standby", b"zqsecret")


def test_settings_reach_it_as_they_change_and_after_the_primary_restarts(path, follow):
    with worlddb.open(path, embedder=None) as db:
        fill(db, "Oslo")
        set_settings(db, {b"server token 1": b"x", b"server stamp": b"1"})
        with follow(db) as standby:
            db.retain_log(timedelta(9))
            wait_until(lambda: setting(standby, b"retain log"))
        set_settings(db, {b"server token 1": None, b"server token 2": b"y", b"server stamp": b"2"})
        db.retain_log(None)
    with worlddb.open(path) as db, follow(db) as standby:
        wait_until(lambda: not setting(standby, b"retain log"))
        assert (setting(standby, b"server token 1"), setting(standby, b"server token 2")) == (None, b"y")


def test_a_write_that_is_retried_after_a_failover_is_stored_once(db, follow):
    fill(db, "Oslo")
    write = worlddb.World(lambda request: request, ("a",)).add("Once")
    with follow(db) as standby:
        wait_until(lambda: standby.stats().standby.lag_s is not None)
        receipt = db._executor.run(write, b"name")
        wait_until(lambda: standby.head() == db.head())
        standby._executor.run(Promote())
        assert standby._executor.run(write, b"name") == receipt
        assert standby.world("a").count() == 1


def test_it_is_not_read_between_a_stub_and_its_erasure_and_promoting_finishes_that(db, follow, monkeypatch, tmp_path):
    fill(db, "Oslo")
    with follow(db) as standby:
        standby.link.calls_left = 0
        wait_until(lambda: standby.stats().standby.error)
        gone = db.world("b").add("zqsecret", session="t").ids
        db.world("a").add("Later")
        db.world("b").erase(gone)
        monkeypatch.setattr(primary, "_COMMITS_MAX", 2)
        standby.link.calls_left = 1
        wait_until(lambda: standby.stats().standby.lag_commits == 1)
        with pytest.raises(worlddb.Unavailable, match="catching up"):
            standby.world("a").count()
    with worlddb.open(tmp_path / "standby") as alone:
        with pytest.raises(worlddb.InvalidInput, match="worlddb promote"):
            alone.world("a").add("x")
        assert alone._executor.run(Promote()) == 2
        assert (texts(every_node(alone.world("a"))), alone.world("b").count()) == (["Later"], 0)
        assert alone.verify().problems == []


def test_it_copies_again_after_the_primary_has_pruned_past_it_or_changed_its_model(path, follow, monkeypatch):
    monkeypatch.setattr(pruning, "_EVERY_S", 0.01)
    with worlddb.open(path, embedder=None, sync=False) as db:
        fill(db, "Oslo")
        with follow(db) as standby:
            standby.link.calls_left = 0
            wait_until(lambda: standby.stats().standby.error)
            fill(db, "Rome")
            db.retain_log(timedelta())
            db.optimize()
            standby.link.calls_left = float("inf")
            wait_until(lambda: is_level(standby, db))
            fill(db, "Kyiv")
            wait_until(lambda: is_level(standby, db) and standby.stats().horizon_tx == db.head().tx)
            assert answers(standby) == answers(db)
            assert standby.verify().problems == []
        db.reembed(model := HashedWords())
        with follow(db, embedder=Default.DEFAULT) as standby:
            assert standby.stats().embedder == model.name
            assert standby.verify().problems == []


def test_another_history_is_refused(db, follow, tmp_path):
    fill(db, "Oslo")
    db.backup(tmp_path / "forked")
    with worlddb.open(tmp_path / "forked") as forked, worlddb.open(tmp_path / "other", embedder=None) as other:
        for each in (forked, other, db):
            fill(each, "Rome")
        with follow(db) as standby:
            for wrong, cause in ((forked, "history, of 6 commits, differs"), (other, "another store")):
                wrong.world().add("More")
                standby.link.db = wrong
                wait_until(lambda cause=cause: cause in (standby.stats().standby.error or ""))
                assert answers(standby) == answers(db)
    with pytest.raises(worlddb.Rejected, match="another store"), follow(db, "other"):
        pass
    with worlddb.open(tmp_path / "other") as other:
        other.world().add("It is still its own owner.")


def test_the_old_primarys_later_commits_are_never_mixed_in(path, follow, tmp_path):
    with worlddb.open(tmp_path / "old", embedder=None) as old:
        fill(old, "Oslo")
        with follow(old, "new") as new:
            new._executor.run(Promote())
        old.backup(tmp_path / "stopped")
        with worlddb.open(tmp_path / "new") as new:
            # It has no commit that the old primary lacks, so only the epoch tells them apart.
            with follow(new, "stopped") as second:
                assert second.stats().epoch == 2
            old.world().add("Too late")
            with pytest.raises(worlddb.Rejected, match="has been replaced"), follow(old, "stopped"):
                pass
    with (
        worlddb.open(tmp_path / "new") as new,
        pytest.raises(worlddb.Rejected, match="commits after 3, when this primary was promoted"),
        follow(new, "old"),
    ):
        pass


def leave_between_a_stub_and_its_erasure(db, standby, monkeypatch, other=lambda: None):
    standby.link.calls_left = 0
    wait_until(lambda: standby.stats().standby.error)
    gone = db.world("b").add("Going").ids
    other()
    db.world("b").erase(gone)
    monkeypatch.setattr(primary, "_COMMITS_MAX", 1)
    standby.link.calls_left = 1
    wait_until(lambda: standby.stats().standby.lag_commits == 1)


def test_a_server_can_start_on_a_standby_that_cannot_be_read_yet(db, follow, monkeypatch):
    fill(db, "Oslo")
    with follow(db) as standby:
        leave_between_a_stub_and_its_erasure(db, standby, monkeypatch)
        Gateway(standby._executor).tenancy.begin(None)
        standby.link.calls_left = float("inf")
        wait_until(lambda: is_level(standby, db))


def test_it_copies_again_if_a_failover_has_lost_the_erasure_that_it_awaits(db, follow, monkeypatch, tmp_path):
    fill(db, "Oslo")
    with follow(db) as standby:
        leave_between_a_stub_and_its_erasure(db, standby, monkeypatch, lambda: db.backup(tmp_path / "heir"))
        with worlddb.open(tmp_path / "heir") as heir:
            standby.link.db, standby.link.calls_left = heir, float("inf")
            wait_until(lambda: is_level(standby, heir))
            assert answers(standby) == answers(heir)


def test_a_stub_that_never_came_is_not_taken_for_a_later_node(db, follow, tmp_path):
    fill(db, "Oslo")
    with follow(db):
        pass
    # As a kill leaves it, just before the commit that had the stub.
    with worlddb.open(tmp_path / "standby") as killed:
        set_settings(killed, {b"standby": BitMap([db._executor._store.shown.node_count]).serialize()})
    db.world("Oslo").add("Kept")
    with follow(db) as standby:
        wait_until(lambda: is_level(standby, db))
    with worlddb.open(tmp_path / "standby") as alone:
        alone._executor.run(Promote())
        assert answers(alone) == answers(db)


def test_it_is_not_promoted_before_its_first_copy(db, follow, monkeypatch):
    fill(db, "Oslo")
    monkeypatch.setattr(copies, "_COPIES_MAX", 0)
    set_settings(db, {b"server stamp": b"1"})
    with follow(db) as standby:
        with pytest.raises(worlddb.Rejected, match="first copy"):
            standby._executor.run(Promote())
        # A revocation does not wait for the copy.
        told = []
        standby._executor.watch_server_rows(told.append)
        set_settings(db, {b"server stamp": b"2"})
        wait_until(lambda: told[-1] == {b"server stamp": b"2"})


def test_it_says_why_it_cannot_open_its_new_copy_and_tries_again(db, follow, monkeypatch, caplog):
    def full():
        raise worlddb.Unavailable("The disk is full.")

    fill(db, "Oslo")
    with follow(db, embedder=Default.DEFAULT) as standby:
        with monkeypatch.context() as patch:
            patch.setattr(standby._executor, "_open_store", full)
            db.reembed(HashedWords())
            wait_until(lambda: "The disk is full" in caplog.text)
            with pytest.raises(worlddb.Unavailable, match="cannot open"):
                standby.head()
        wait_until(lambda: "cannot open" not in str(refusal_of(standby)))
        assert (standby.head(), standby.stats().embedder) == (db.head(), db.stats().embedder)


def refusal_of(standby):
    try:
        standby.head()
    except worlddb.Unavailable as error:
        return error


def test_one_that_began_as_a_backup_prunes_and_can_be_followed(db, follow, monkeypatch, tmp_path):
    monkeypatch.setattr(pruning, "_EVERY_S", 0.01)
    fill(db, "Oslo")
    db.backup(tmp_path / "standby")
    with follow(db) as standby, follow(standby, "second") as second:
        db.world("Rome").erase(fill(db, "Rome")[1:])
        wait_until(lambda: is_level(second, db))
        db.retain_log(timedelta())
        db.optimize()
        standby._executor.use(lambda store, _: purging.purge(store), None)
        wait_until(lambda: standby.stats().horizon_tx == db.head().tx)
        assert answers(second) == answers(db)


def test_promoting_does_not_wait_for_a_copy_and_leaves_none_of_it(db, follow, monkeypatch, tmp_path):
    monkeypatch.setattr(copies, "_PAGE_BYTES", 300)
    fill(db, "Oslo")
    with follow(db) as standby:
        before, stalled, going = answers(db), threading.Event(), threading.Event()
        page = copies._Copy.page

        def stalling(self, number):
            if number == 2:
                stalled.set()
                going.wait()
            return page(self, number)

        monkeypatch.setattr(copies._Copy, "page", stalling)
        db.reembed(HashedWords())
        assert stalled.wait(60)
        try:
            assert standby._executor.run(Promote()) == 2
        finally:
            going.set()
        wait_until(lambda: "worlddb-standby" not in [each.name for each in threading.enumerate()])
        assert answers(standby) == before
        assert not (tmp_path / "standby" / "migrating").exists()


def test_the_command_names_the_tokens_flag_and_asks_the_server_for_the_lag(tmp_path, capfd):
    first, second = tmp_path / "first", tmp_path / "second"
    secret = command("create-token", first, "standby", "--root", "--write", "--embedder", "none")["secret"]
    with serving("serve", first) as server:
        refusal = command("serve", tmp_path / "third", "--port", 0, "--embedder", "none", "--follow", server.url)
        assert "--follow-token" in refusal["message"]
        assert "with --token" in command("sync", first, server.url)["message"]
        with serving("serve", second, "--follow", server.url, "--follow-token", secret):
            wait_until(lambda: command("stats", second)["standby"]["lag_s"] is not None)
    assert f"Created a new store at {second}" in capfd.readouterr().err
    assert b"lag unknown" in subprocess.run([*COMMAND, "stats", second], stdout=subprocess.PIPE).stdout
