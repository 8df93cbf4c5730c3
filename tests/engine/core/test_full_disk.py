"""A disk with no room: calls say so, reads go on, and the same store works again once there is room."""

import shutil
import subprocess
import textwrap

import pytest

from stores import python_command

pytestmark = pytest.mark.long

# With `fill(room)`, either a small file system has that many bytes free, or no file may grow beyond them.
PRELUDE = """
import contextlib, os, pathlib, resource, sys, worlddb
from pytest import raises
disk, is_real = pathlib.Path(sys.argv[1]), sys.argv[2] == "file system"
path, refused = disk / "store", (worlddb.Unavailable, worlddb.OutcomeUnknown)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)

def fill(room=0):
    if not is_real:
        return resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    with (disk / "filler").open("ab", buffering=0) as file:
        with contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        file.truncate(max(0, file.tell() - room))

def make_room():
    (disk / "filler").unlink() if is_real else resource.setrlimit(resource.RLIMIT_FSIZE, limits)

def noise(count):
    return [os.urandom(150).hex() for _ in range(count)]

def on_disk(text):
    return any(text.encode() in file.read_bytes() for file in path.rglob("*") if file.is_file())

db = worlddb.open(path, embedder=None)
world = db.world("a")
secret = world.add("Zibbleworth").ids
world.add(noise(1000))
"""
MOUNT = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"']


@pytest.fixture(params=["size limit", "file system"])
def run(request, tmp_path):
    mount = [*MOUNT, tmp_path] if request.param == "file system" else []
    if mount and (not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode):
        pytest.skip("a file system cannot be mounted here")

    def run(script):
        command = python_command(PRELUDE + textwrap.dedent(script), tmp_path, request.param)
        done = subprocess.run([*mount, *command], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr

    return run


def test_reads_go_on_and_a_keyed_retry_is_stored_once(run):
    run("""
        for done, room in enumerate([0, 60_000]):
            large = os.urandom(100_000).hex()
            fill(room)
            for _ in range(3):
                with raises(refused):
                    world.add(large, key=f"large {room}")
                assert (world.count(), world.get(secret[0]).text) == (1001 + done, "Zibbleworth")
                assert len(world.list(limit=2000).nodes) == 1001 + done
            make_room()
            assert world.add(large, key=f"large {room}").ids == world.add(large, key=f"large {room}").ids
        db.close()
        with worlddb.open(path) as db:
            assert db.world("a").count() == 1003 and db.verify().ok
    """)


def test_a_purge_that_runs_out_of_room_does_not_pass_for_done(run):
    run("""
        # Bodies with no words, so that the index stays small and only the segment lacks room.
        signs = str.maketrans("0123456789abcdef", "!#$%&()*+,-./:;<")
        world.add([os.urandom(20_000).hex().translate(signs) for _ in range(150)])
        db.close()
        db = worlddb.open(path)
        world = db.world("a")
        world.erase(secret)
        fill(1_500_000)
        with raises(worlddb.Unavailable, match="disk refused"):
            db.optimize()
        assert on_disk("Zibbleworth") and world.count() == 1150
        world.add("The half-written files have given their room back.")
        fill()
        with raises(refused):
            db.optimize()
        assert world.count() == 1151
        make_room()
        db.optimize()
        assert not on_disk("Zibbleworth") and db.verify().ok
    """)


def test_closing_opening_and_creating(run):
    run("""
        fill()
        db.close()
        for folder in (path, disk / "new"):
            fill()
            with raises(worlddb.Unavailable, match="space"):
                worlddb.open(folder, embedder=None)
        fill(20_000)
        with raises(worlddb.Unavailable, match="space"):
            worlddb.open(disk / "new", embedder=None)
        with worlddb.open(path, read_only=True) as follower:
            assert follower.world("a").count() == 1001
        make_room()
        for folder, count in ((path, 1002), (disk / "new", 1)):
            with worlddb.open(folder, embedder=None) as db:
                db.world("a").add("There is room again.")
                assert db.world("a").count() == count and db.verify().ok
    """)
