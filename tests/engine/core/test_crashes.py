"""A short run of tools/crash.py: kills and power losses, in real processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[3] / "tools" / "crash.py"

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"),
]


def crash(folder, *arguments):
    command = [sys.executable, TOOL, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(folder)})


def test_crashes_lose_nothing_that_was_acknowledged(tmp_path):
    done = crash(tmp_path, "--crashes", "30")
    assert done.returncode == 0, done.stdout + done.stderr
    for happened in ("power losses", "log files damaged", "commits written", "commits erased"):
        assert re.search(rf"{happened} [1-9]", done.stdout)


def test_nor_do_crashes_while_the_log_is_pruned(tmp_path):
    done = crash(tmp_path, "--crashes", "4", "--pruning")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_tool_catches_writes_that_were_not_synced(tmp_path):
    done = crash(tmp_path, "--crashes", "100", "--no-sync")
    assert done.returncode == 1
    assert re.search("acknowledged (write lost|erasure undone)", done.stderr), done.stderr
