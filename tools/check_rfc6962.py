"""Checks the Merkle tree, with SHA-256, against the RFC 6962 cases in inclusion.jsonl and consistency.jsonl."""

import argparse
import hashlib
import json
import sys
from base64 import b64decode
from pathlib import Path
from typing import Any

from worlddb_ledger.log.merkle import Tree


def accepts(kind: str, case: dict[str, Any]) -> bool:
    tree, path = Tree(hashlib.sha256), [b64decode(digest or "") for digest in case["proof"] or ()]
    if kind == "inclusion":
        leaf, root = (b64decode(case[name] or "") for name in ("leafHash", "root"))
        return tree.check_inclusion(leaf, case["leafIdx"], case["treeSize"], path, root)
    earlier, root = (b64decode(case[name] or "") for name in ("root1", "root2"))
    return tree.check_consistency(case["size1"], earlier, case["size2"], root, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, failed = parser.parse_args().folder, False
    for kind in ("inclusion", "consistency"):
        cases = [json.loads(line) for line in (folder / f"{kind}.jsonl").read_text(encoding="utf-8").splitlines()]
        wrong = [case for case in cases if accepts(kind, case) == case["wantErr"]]
        for case in wrong:
            print(f"disagrees: {json.dumps(case)}")
        print(f"{kind}: {len(cases) - len(wrong)} of {len(cases)} agree")
        failed |= bool(wrong) or not cases
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
