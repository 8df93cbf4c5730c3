"""What crash.py kills: threads that write, erase and optimize, and the check of a store against their journal."""

import random
import re
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import worlddb

# Every node of one commit holds the same marker, whose second number says how many they are.
MARKER = re.compile(r"zq\d+x(\d+)qz")
# Where the events lie that retention may take.
PATROL = "patrol"


class Journal:
    """What callers were told. It lies outside the store, and a simulated power loss spares it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.ignored: set[str] = set()
        path.touch()

    def note(self, event: str, *markers: str) -> None:
        if event in self.ignored:
            return
        with self._path.open("ab", buffering=0) as file:
            file.write("".join(f"{event} {marker}\n" for marker in markers).encode())

    def markers(self, event: str) -> set[str]:
        return set(re.findall(rf"^{event} (\w+)\n", self._path.read_text(), re.MULTILINE))


def check_store(db: worlddb.Database, journal: Journal, since: dict | None) -> Iterator[str]:
    """Yield what is wrong. What is seen here counts as acknowledged from now on."""
    stored = Counter(found[0] for node in _every_node(db) if (found := MARKER.search(node.text)))
    written, erasing = journal.markers("written"), journal.markers("erasing")
    yield from (f"acknowledged write lost: {marker}" for marker in written - erasing - set(stored))
    yield from (f"acknowledged erasure undone: {marker}" for marker in journal.markers("erased") & set(stored))
    for marker, count in stored.items():
        if not marker.endswith(f"x{count}qz"):
            yield f"torn commit: {marker} has {count} nodes"
    yield from (f"verify: {problem}" for problem in db.verify(since).problems)
    journal.note("written", *(set(stored) - written))
    journal.note("erased", *(erasing - set(stored) - journal.markers("erased")))


def check_files(store: Path, journal: Journal) -> Iterator[str]:
    purged = journal.markers("purged")
    for file in store.rglob("*"):
        if purged and file.is_file():
            found = {match[0].decode() for match in re.finditer(MARKER.pattern.encode(), file.read_bytes())}
            yield from (f"erased text left after optimize: {marker} in {file.name}" for marker in found & purged)


def work(db: worlddb.Database, journal: Journal, draw: random.Random, prunes: bool) -> None:
    """Run a few threads for a while. A call that raises ends the process, as a failure."""
    threads = [
        threading.Thread(target=_work, args=(db, journal, random.Random(draw.random()), place, prunes))
        for place in range(draw.choice([1, 2, 4]))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _work(db: worlddb.Database, journal: Journal, draw: random.Random, place: int, prunes: bool) -> None:
    mine: list[tuple[str, str, list[str]]] = []
    for _ in range(draw.randint(3, 25)):
        chance = draw.random()
        if chance < 0.15 and mine:
            marker, world, ids = mine.pop(draw.randrange(len(mine)))
            journal.note("erasing", marker)
            if marker in world:
                db.world(world).erase_all()
            else:
                db.world(world).erase(ids)
            journal.note("erased", marker)
        elif chance > (0.75 if prunes else 0.9) and place == 0:
            erased = journal.markers("erased") - journal.markers("purged")
            db.optimize()
            journal.note("purged", *erased)
        elif prunes and chance < 0.55:
            mine.append(_patrol(db, draw))
            journal.note("written", mine[-1][0])
        else:
            mine.append(_write(db, draw))
            journal.note("written", mine[-1][0])


def _write(db: worlddb.Database, draw: random.Random) -> tuple[str, str, list[str]]:
    size, has_fact = draw.choice([1, 1, 1, 1, 3, 8, 40]), draw.random() < 0.3
    marker = f"zq{draw.getrandbits(48)}x{size + has_fact}qz"
    world = f"site{draw.randrange(3)}" + draw.choice(["", "", f"/{marker}"])
    # Short enough to be stored uncompressed, so that a search of the files would find them.
    texts = [f"note {marker} word{draw.randrange(500)} " + "pad " * draw.randrange(30) for _ in range(size)]
    vectors = [[draw.random() + 0.1 for _ in range(db.stats().dimensions or 96)]] * size
    session = draw.choice([None, "shift1", "shift2"])
    if not has_fact:
        return marker, world, list(db.world(world).add(texts, vectors=vectors, session=session).ids)
    with db.transaction() as tx:
        said = tx.world(world).add(texts, vectors=vectors, session=session)
        tx.world(world).assert_fact(f"Robot {draw.randrange(4)}", "carries", marker, sources=said.ids)
    return marker, world, list(said.ids)


def _patrol(db: worlddb.Database, draw: random.Random) -> tuple[str, str, list[str]]:
    """One commit in which a fact and its source must stay, and all the rest will be forgotten."""
    marker = f"zq{draw.getrandbits(48)}x2qz"
    with db.transaction() as tx:
        world = tx.world(PATROL)
        frames = [f"frame {draw.random()}" for _ in range(draw.choice([1, 2, 9]))]
        world.add(frames, vectors=[[draw.random() + 0.1] * 96] * len(frames), session=f"lap {draw.randrange(50)}")
        seen = world.add(f"Saw {marker}")
        world.assert_fact("Rover", "saw", marker, sources=seen.ids)
    return marker, PATROL, list(seen.ids)


def _every_node(db: worlddb.Database) -> Iterator[worlddb.Node]:
    cursor = None
    while True:
        page = db.world().list(limit=10_000, cursor=cursor, include_superseded=True)
        yield from (node for node in page.nodes if node.type in ("event", "fact"))
        if (cursor := page.cursor) is None:
            return
