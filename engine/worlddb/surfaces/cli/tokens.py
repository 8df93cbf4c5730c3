"""The command that adds a token to a file of them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worlddb import limits
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import hint, print_json
from worlddb.surfaces.http.tokens import issue_token
from worlddb_ledger import InvalidInput


def token(
    file: Annotated[Path, Argument(metavar="FILE", help="The file of tokens, for serve.", show_default=False)],
    world: options.AffectedWorlds = None,
    write: Annotated[bool, Option("--write", help="Let it write too.")] = False,
    name: Annotated[str, Option("--name", metavar="TEXT", help="To know it by in the list of tokens.")] = "",
    expires_in: Annotated[float | None, Option("--expires-in", metavar="DAYS", show_default=False)] = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a new token for one world, and add its hash to the file. Delete that line to revoke it."""
    if expires_in is not None and not 0 < expires_in <= limits.TOKEN_DAYS:
        raise InvalidInput(
            f"--expires-in is {expires_in}. Give a positive number of days, up to {limits.TOKEN_DAYS:,}."
        )
    expires_at = None if expires_in is None else datetime.now(UTC) + timedelta(expires_in)
    made = issue_token(file, options.read_reach(world), write, name, expires_at)
    if world is None:
        hint("This token reaches the whole store. For one tenant, pass --world.")
    if as_json:
        print_json({"token": made})
    else:
        print(made)
