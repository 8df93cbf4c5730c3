"""A flipped bit in any file of a closed store is reported or repaired, never served."""

import random
import shutil

import numpy as np
import pytest

import worlddb
from golden.story import answers, clock, tell

pytestmark = pytest.mark.long

VECTORS = np.random.default_rng(0).normal(size=(2100, 4))
FLIPS_PER_FILE = 3

# One pattern for each sort of file. The write-ahead log of a closed store is empty.
PATTERNS = [
    "FORMAT",
    "ledger/*.sst",
    "ledger/segments/*.nodes",
    "ledger/segments/*.vectors",
    "ledger/segments/*.passages",
    "ledger/MANIFEST-*",
    "ledger/CURRENT",
    "ledger/IDENTITY",
    "ledger/SYNCED",
    "ledger/OPTIONS-*",
    "ledger/LOG*",
    "ledger/rocksdict-config.json",
    "index/MANIFEST",
    "index/*.column",
    "index/*.segment",
]


def ask(db):
    hits = db.world("many").search_many(vectors=VECTORS[:3], k=3)
    return answers(db), [[(hit.id, hit.text) for hit in each] for each in hits]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "store"
    with worlddb.open(path, embedder=None, sync=False, clock=clock) as db:
        tell(db)
        db.world("many").add([f"n{number}" for number in range(len(VECTORS))], vectors=VECTORS)
        expected = ask(db)
    assert list(path.glob("index/codes-*"))
    return path, expected


def test_the_patterns_cover_every_file(sound):
    path, _ = sound
    filled = {file for file in path.rglob("*") if file.is_file() and file.stat().st_size}
    assert filled == {file for pattern in PATTERNS for file in path.glob(pattern) if file.stat().st_size}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_flipped_bit_is_never_served(sound, tmp_path, pattern):
    original, expected = sound
    chance, copy = random.Random(pattern), tmp_path / "copy"
    files = sorted(original.glob(pattern))
    for file in files * (FLIPS_PER_FILE if len(files) < 4 else 1):
        shutil.copytree(original, copy)
        data = bytearray(file.read_bytes())
        place, bit = chance.randrange(len(data)), chance.randrange(8)
        data[place] ^= 1 << bit
        (copy / file.relative_to(original)).write_bytes(data)
        try:
            with worlddb.open(copy, clock=clock, sync=False) as db:
                assert ask(db) == expected, (file.name, place, bit)
        except worlddb.Error as error:
            refusal = error
        else:
            refusal = None
        # The projections are repaired, and no damage may pass for a thing that was never stored.
        assert refusal is None or not pattern.startswith("index/"), (file.name, place, bit, refusal)
        assert not isinstance(refusal, worlddb.NotFound), (file.name, place, bit)
        shutil.rmtree(copy)


def test_a_follower_refuses_a_table_file_whose_metadata_is_damaged(sound, tmp_path):
    for number, file in enumerate(sorted(sound[0].glob("ledger/*.sst"))):
        copy = shutil.copytree(sound[0], tmp_path / str(number))
        data = bytearray(file.read_bytes())
        # Just before the footer, in the block that says where the others are.
        data[-64] ^= 1
        (copy / "ledger" / file.name).write_bytes(data)
        with pytest.raises(worlddb.StoreCorrupt), worlddb.open(copy, read_only=True, clock=clock) as db:
            ask(db)
