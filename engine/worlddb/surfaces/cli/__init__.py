"""The `worlddb` command."""

import io
import sys
from collections.abc import Callable

import typer

from worlddb.api.methods import METHODS
from worlddb.surfaces.cli import (
    backups,
    consolidating,
    demo,
    doctor,
    evaluating,
    facts,
    importing,
    overviews,
    reading,
    serving,
    shipping,
    syncing,
    tokens,
    upkeep,
    writing,
)
from worlddb.surfaces.cli.generated import command_for
from worlddb.surfaces.cli.options import Version
from worlddb.surfaces.cli.output import reporting_errors

__all__ = ["app", "main"]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_COMMANDS: dict[str, Callable[..., None]] = {
    "import": importing.import_file,
    "add": writing.add,
    "search": reading.search,
    "recall": reading.recall,
    "profile": overviews.profile,
    "changes-since": overviews.changes_since,
    "get": reading.get,
    "list": reading.list_nodes,
    "define": facts.define,
    "assert": facts.assert_fact,
    "facts": overviews.facts,
    "state": facts.state,
    "history": facts.history,
    "amend": facts.amend,
    "retire": facts.retire,
    "retract": facts.retract,
    "merges": facts.merges,
    "stats": reading.stats,
    "verify": upkeep.verify,
    "prove": upkeep.prove,
    "erase": upkeep.erase,
    "delete-tenant": upkeep.delete_tenant,
    "backup": backups.backup,
    "backups": backups.backups,
    "restore": backups.restore,
    "drop-backups": backups.drop_backups,
    "export": upkeep.export,
    "sync": syncing.sync,
    "consolidate": consolidating.consolidate,
    "optimize": upkeep.optimize,
    "rebuild": upkeep.rebuild,
    "migrate": upkeep.migrate,
    "reembed": upkeep.reembed,
    "serve": serving.serve,
    "promote": serving.promote,
    "ui": serving.ui,
    "token": tokens.token,
    "mcp": serving.mcp,
    "eval": evaluating.evaluate,
    "download-model": shipping.download_model,
    "doctor": doctor.doctor,
    "demo": demo.demo,
}
# These methods have a command above under another name. Every other gets one from its signature.
_RENAMED = ("assert_fact", "erase_all", "accept_merge", "reject_merge", "undo_merge")
GENERATED: dict[str, Callable[..., None]] = {}
for _method in METHODS:
    _name = _method.name.replace("_", "-")
    # Where a world and the store both have a method, the command is the world's.
    if _method.name not in _RENAMED and _name not in _COMMANDS | GENERATED and (_made := command_for(_method)):
        GENERATED[_name] = _made
for _name, _command in (_COMMANDS | GENERATED).items():
    _settings = {"auto_envvar_prefix": "WORLDDB_SERVE"} if _name == "serve" else None
    app.command(_name, context_settings=_settings)(reporting_errors(_command))


@app.callback()
def _root(version: Version = False) -> None:
    """A memory for AI agents that answers with its evidence, or refuses. To see it work, run: worlddb demo"""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Stored text may be in a script that the console's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="worlddb")
