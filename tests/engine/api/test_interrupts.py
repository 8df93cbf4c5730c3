"""An interrupt, as from Ctrl-C, at any point of any call: the store stays whole, usable and closable."""

import textwrap

import pytest

import worlddb
from stores import run_python

pytestmark = pytest.mark.long

PRELUDE = """
import faulthandler, itertools, pathlib, random, signal, sys, worlddb
faulthandler.dump_traceback_later(100, exit=True)
path, draw = pathlib.Path(sys.argv[1]), random.Random(int(sys.argv[3]))
db = worlddb.open(path, embedder=None, shared=sys.argv[2] == "shared")
world, names = db.world("a"), itertools.count()
world.add("first note", vectors=[1, 2])
# As in a notebook, which keeps the traceback, and with it every frame.
kept = []

def interrupt(call, at):
    '''Raise at that one of the points where Python runs a signal's handler. Return how many the call passed.'''
    points = itertools.count(1)
    def watch(frame, event, argument):
        # It may be a method of RocksDB's, which this frame must not keep alive.
        del argument
        if event in ("call", "c_return") and next(points) == at:
            raise KeyboardInterrupt
    try:
        sys.setprofile(watch)
        call()
    except KeyboardInterrupt as error:
        kept.append(error)
    finally:
        sys.setprofile(None)
    return next(points) - 1

def anywhere(call, times):
    call()
    points = interrupt(call, 0)
    for at in draw.sample(range(1, points), min(times, points - 1)):
        interrupt(call, at)
        check()

def check():
    shown = world.count()
    world.add("later note")
    assert world.count() == shown + 1

def add():
    world.add(f"note {next(names)}", vectors=[1, 2])

def transact():
    with db.transaction() as tx:
        tx.world("a").add(f"note {next(names)}")
        tx.world("a").assert_fact("Nia", "saw", f"thing {next(names)}")

def finish():
    assert kept and db.verify().problems == []
    shown = world.count()
    db.close()
    with worlddb.open(path) as again:
        assert again.world("a").count() == shown
"""


def run(script, path, way="alone", seed=0):
    assert run_python(PRELUDE + textwrap.dedent(script) + "print('done')", path, way, seed) == "done\n"


@pytest.mark.parametrize("way", ["alone", "shared"])
def test_writes(path, way):
    run("anywhere(add, 200); anywhere(transact, 40); finish()\n", path, way)


def test_reads_and_upkeep(path):
    script = """
        def purge():
            world.erase(world.add("secret").ids)
            db.optimize()

        for call in (lambda: world.search("note", vector=[1, 2]), lambda: world.recall("note?"), lambda: world.hash):
            anywhere(call, 30)
        anywhere(purge, 25)
        anywhere(db.rebuild, 5)
        anywhere(lambda: db.backup(path.with_name(f"copy{next(names)}")), 8)
        finish()
    """
    run(script, path)


def test_reopening_rocksdb(path):
    script = "from worlddb_ledger.segments.purging import purge_ledger\n"
    run(
        script
        + "anywhere(lambda: db._executor.use(lambda store, _: purge_ledger(store.ledger), None), 30); finish()\n",
        path,
    )


def test_a_followers_reads(path):
    script = """
        with worlddb.open(path, read_only=True) as follower:
            read = follower.world("a").count
            for turn in range(30):
                add()
                if turn % 2:
                    db._executor._store.ledger.storage.flush()
                if turn < 2:
                    points = interrupt(read, 0)
                interrupt(read, draw.randrange(1, points))
                assert read() == world.count()
        finish()
    """
    run(script, path)


def test_closing(path):
    script = """
        for at in range(1, 40, 2):
            interrupt(db.close, at)
            db.close()
            db = worlddb.open(path)
            world = db.world("a")
            check()
        finish()
    """
    run(script, path)


@pytest.mark.parametrize("way", ["alone", "shared"])
def test_a_transaction_that_goes_on_after_an_interrupted_write_stores_nothing(path, way):
    script = """
        with db.transaction() as tx:
            points = interrupt(lambda: tx.world("a").add("whole"), 0)
        try:
            with db.transaction() as tx:
                interrupt(lambda: tx.world("a").add("cut"), points - 10)
                tx.world("a").add("next")
        except worlddb.InvalidInput as error:
            assert "interrupted" in str(error)
        assert world.count() == 2
        finish()
    """
    run(script, path, way)


@pytest.mark.parametrize("way", ["alone", "shared"])
def test_a_real_timer(path, way):
    script = """
        def ring(*_):
            raise draw.choice([KeyboardInterrupt, SystemExit, TimeoutError])

        signal.signal(signal.SIGALRM, ring)
        for _ in range(150):
            try:
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.0001, 0.002))
                add()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except (KeyboardInterrupt, SystemExit, TimeoutError) as error:
                kept.append(error)
            check()
        finish()
    """
    run(script, path, way)


def test_switching_models_and_bulk_writes_beside_another_writer(path):
    script = """
        import threading, numpy

        class Model:
            dimensions = 2
            def __init__(self):
                self.name = f"model {next(names)}"
            def embed(self, texts):
                return numpy.array([[1, len(text)] for text in texts], numpy.float32)

        def write():
            while not stop.wait(0.005):
                stored.append(db.world("b").add("beside"))

        stop, stored = threading.Event(), []
        (writer := threading.Thread(target=write)).start()
        anywhere(lambda: db.reembed(Model()), 20)
        anywhere(lambda: world.add(["row"] * 300), 15)
        assert writer.is_alive()
        stop.set()
        writer.join()
        assert db.world("b").count() == len(stored) and db.stats().spaces["default"].vectors == db.world().count()
        assert kept and db.verify().problems == []
        db.close()
    """
    run(script, path)


def test_closing_from_inside_a_call_is_refused_and_does_not_wait_for_itself(db):
    db.world("a").add("note")
    with pytest.raises(worlddb.InvalidInput, match="inside"):
        db.verify(progress=lambda *_: db.close())
    assert db.world("a").count() == 1
