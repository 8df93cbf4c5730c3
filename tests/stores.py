"""What tests of whole stores share: child processes, threads, damage to files, and a small embedder."""

import subprocess
import sys
import textwrap
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import zstandard


def python_command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def run_python(script, *arguments):
    """Return what the script printed. It must succeed, and a hang fails the test."""
    done = subprocess.run(python_command(script, *arguments), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def flip_bit(file, share=0.5):
    data = bytearray(file.read_bytes())
    data[int(len(data) * share)] ^= 0x10
    file.write_bytes(data)


def contents(folder):
    return {str(file.relative_to(folder)): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def files_holding(folder, needle):
    """Looks in each file as it is, and inside every zstandard frame in it."""
    found = set()
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        data = file.read_bytes()
        readings = [data]
        for frame in data.split(zstandard.FRAME_HEADER)[1:]:
            with suppress(zstandard.ZstdError):
                readings.append(zstandard.ZstdDecompressor().decompressobj().decompress(zstandard.FRAME_HEADER + frame))
        if any(needle in reading for reading in readings):
            found.add(str(file.relative_to(folder)))
    return found


def texts(nodes):
    return [node.text for node in nodes]


def every_node(world, **filters):
    return world.list(limit=100_000, **filters).nodes


class Clock:
    def __init__(self):
        self.now = datetime(2026, 6, 1, tzinfo=UTC)

    def __call__(self):
        return self.now


class HashedWords:
    """An embedder that counts words into buckets, and fails on the word "poison"."""

    def __init__(self, name="hashed-words", dimensions=32):
        self.name, self.dimensions, self.seen = name, dimensions, []

    def embed(self, batch):
        rows = np.zeros((len(batch), self.dimensions), np.float32)
        for row, text in zip(rows, batch, strict=True):
            if "poison" in text:
                raise RuntimeError("out of memory")
            self.seen.append(text)
            for word in text.split():
                row[zlib.crc32(word.encode()) % self.dimensions] += 1
        return rows
