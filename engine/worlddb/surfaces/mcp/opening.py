"""Opens the shared store for the tools, and sees that its server runs the models that were asked for.

A server with another extractor, summariser or verifier, or without the reranker, half-life or consolidation asked for,
is restarted when idle. Other differences in those go unnoticed.
"""

import time
from pathlib import Path
from typing import Any

from worlddb.api.database import Database
from worlddb.api.opening import open_shared
from worlddb.models.objects import name_of
from worlddb.remote.sharing import ask_to_leave, is_served
from worlddb.requests import GetModels
from worlddb.surfaces.model_names import load_models, load_verifier
from worlddb_ledger import InvalidInput

_LEAVING_S = 60.0


class Opener:
    def __init__(self, folder: Path, models: dict[str, Any], options: dict[str, Any]) -> None:
        """`options` are those of `open`, with the LLMs by name and their `base_url`. A bad name fails here, at once."""
        self._folder, self._models, self._options = folder, models, options
        llms = load_models(options["extractor"], options["summarizer"], options["base_url"])
        llms["verifier"] = load_verifier(options["verifier"], options["base_url"])
        others = {"reranker": models["reranker"]} | {name: options[name] for name in ("half_life", "consolidate_after")}
        self._wanted: dict[str, str | bool] = {name: True for name, value in others.items() if value is not None}
        self._wanted |= {name: name_of(model) for name, model in llms.items() if model is not None}

    def __call__(self) -> Database:
        """A server takes its options from whoever starts it. One that lacks ours is started again, if it is idle."""
        deadline = time.monotonic() + _LEAVING_S
        while True:
            database = open_shared(self._folder, self._models, self._options)
            running = database._executor.run(GetModels()) if self._wanted else {}
            if not (lacking := [name for name, value in self._wanted.items() if running[name] != value]):
                return database
            database.close()
            if time.monotonic() > deadline or not ask_to_leave(self._folder):
                raise InvalidInput(
                    f"This store's server is in use, and was started without this --{lacking[0].replace('_', '-')}. "
                    "Give every worlddb mcp and worlddb serve of a store the same options, and start them again."
                )
            while is_served(self._folder) and time.monotonic() < deadline:
                time.sleep(0.05)
