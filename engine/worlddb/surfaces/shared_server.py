"""The process that `shared=True` starts. It reads `open`'s options, says whether it is ready, and leaves when idle."""

import logging
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from worlddb.api.opening import open_local
from worlddb.dispatch.executor import LocalExecutor
from worlddb.remote import wire
from worlddb.remote.gateway import Gateway
from worlddb.remote.local_server import LocalServer
from worlddb.remote.local_socket import FOLDER, startup_lock
from worlddb.surfaces.model_names import load_models, load_verifier
from worlddb_ledger import Error, StoreLocked

_IDLE_S = 30.0
# A server that was killed, or is leaving, lets go of its socket before its lock.
_LOCK_WAIT_S = 2.0


def main() -> None:
    store, options = Path(sys.argv[1]), msgspec.json.decode(sys.stdin.buffer.read())
    for name in {"consolidate_after", "half_life"} & options.keys():
        options[name] = msgspec.convert(options[name], timedelta | None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        options["verifier"] = load_verifier(options.get("verifier"), options.get("base_url"))
        options |= load_models(*(options.pop(name, None) for name in ("extractor", "summarizer", "base_url")))
        executor = _open(store, options)
        server = LocalServer(store, Gateway(executor), may_leave=True)
    except Error as error:
        print("\nreply", wire.encode_error(error).hex())
        return
    print("\nreply", wire.encode_result(None).hex(), flush=True)
    with (store / FOLDER / "log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    os.chdir("/")
    try:
        server.wait_until_idle(float(os.environ.get("WORLDDB_IDLE_SECONDS") or _IDLE_S))
    finally:
        with startup_lock(store):
            server.close()
            executor.close()


def _open(store: Path, options: dict[str, Any]) -> LocalExecutor:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            return open_local(store, **options)
        except StoreLocked:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


if __name__ == "__main__":
    main()
