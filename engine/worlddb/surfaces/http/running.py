"""Runs an application under uvicorn, with TLS if asked, until a signal ends it within a bounded time."""

import gc
import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import uvicorn

from worlddb_ledger import InvalidInput

_log = logging.getLogger("worlddb")


class Tls(NamedTuple):
    """uvicorn's options, less their `ssl_`."""

    certfile: Path | None = None
    keyfile: Path | None = None
    keyfile_password: str | None = None
    ca_certs: Path | None = None


def configure(app: Any, tls: Tls, shutdown_s: float) -> uvicorn.Config:
    if tls.certfile is None and any(tls):
        raise InvalidInput("TLS needs --ssl-certfile too.")
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # The rest of the time is for closing the store.
        timeout_graceful_shutdown=int(shutdown_s * 2 / 3),
        ssl_certfile=tls.certfile,
        ssl_keyfile=tls.keyfile,
        ssl_keyfile_password=tls.keyfile_password,
        ssl_ca_certs=tls.ca_certs,
        ssl_cert_reqs=ssl.CERT_NONE if tls.ca_certs is None else ssl.CERT_REQUIRED,
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidInput(f"TLS cannot be set up ({error}). Check the --ssl files, which must be PEM.") from None
    return config


class Running(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, shutdown_s: float, on_signal: Callable[[], None]) -> None:
        super().__init__(config)
        self._shutdown_s, self._on_signal = shutdown_s, on_signal

    def serve_on(self, listener: socket.socket) -> None:
        settle_heap()
        self.run([listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            self._on_signal()
            deadline = threading.Timer(self._shutdown_s, _give_up, [self._shutdown_s])
            deadline.daemon = True
            deadline.start()
        super().handle_exit(sig, frame)


def settle_heap() -> None:
    """Or each full collection of garbage would go through all that the imports have made, with every call waiting."""
    gc.freeze()


def _give_up(seconds: float) -> None:
    _log.error("The server did not stop within %d seconds, and ends now. Every acknowledged write is stored.", seconds)
    os._exit(1)
