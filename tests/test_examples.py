"""Runs each program in examples/, as a user would."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

FOLDER = Path(__file__).parent.parent / "examples"
SHOWN = {
    "agent_loop.py": ["spare key is under the blue pot", "I don't know"],
    "langgraph_graph.py": ["turn 2", "hazelnuts"],
    "red_mug.py": ["By words: ['hall']", "By image: ['hall']", "By place: ['kitchen']", "lost power", "verifies: True"],
    "tenant_server.py": [f"{tenant} sees 10 memories, and is refused the others'" for tenant in ("ada", "ben", "cy")],
}


@pytest.mark.parametrize("example", sorted(FOLDER.glob("*.py")), ids=lambda example: example.name)
def test_it_prints_what_it_promises(example, tmp_path):
    printed = subprocess.run(
        [sys.executable, example], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert [phrase for phrase in SHOWN[example.name] if phrase not in printed] == []
