"""What a caller may do: which world it is bound to, and whether it may write."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from worlddb.dispatch.verbs import VERBS, Effect, Sender, verb_of
from worlddb.inputs.values import show_path
from worlddb.remote.accounts import Account, Grant
from worlddb.remote.accounts import Forbidden as Forbidden
from worlddb.requests import Path, Request
from worlddb_ledger import InvalidInput


class Access(NamedTuple):
    world: Path = ()
    can_write: bool = True
    # Whether it came by the store's own socket, and so may name files on this machine.
    is_local: bool = False
    # The token that it came with.
    grant: Grant | None = None

    @property
    def account(self) -> Account | None:
        return self.grant.account if self.grant else None

    @property
    def tenant(self) -> str:
        """Whose calls these count as. Empty for the operator."""
        return self.world[0] if self.world else ""


# The fields of each kind of request, and of its parts, that are a world's path or lead to one.
# With each goes whether it is the path itself.
_WITH_PATHS: dict[type, dict[str, bool]] = {}


def allowed(request: Request, access: Access) -> Request:
    """Return the request, bound to the caller's world. One that names no world is about the whole store."""
    verb = verb_of(request)
    if access.grant is not None:
        access.grant.check()
    if not access.is_local and (verb.sender not in (Sender.ANYONE, Sender.TOKEN) or verb.names_place(request)):
        raise InvalidInput(
            "Files, folders and clusters cannot be named over HTTP. Name a model as owner/model, leave a backup's "
            "place to the server, or run the command on the server's machine."
        )
    if not access.can_write and verb.effect is not Effect.READ:
        raise Forbidden("This token can only read. Use one that can write.")
    if hasattr(request, "within"):
        request = replace(request, within=access.world)
    if access.world and verb.sender is not Sender.ANYONE:
        paths = list(_paths(request)) or [()]
        if any(path[: len(access.world)] != access.world for path in paths):
            raise Forbidden(f"This token reaches only the world {show_path(access.world)!r}. Name that, or one inside.")
    return request


def _paths(part: Struct) -> Iterator[Path]:
    for name, is_path in _WITH_PATHS[type(part)].items():
        value = getattr(part, name)
        if is_path:
            yield value
        elif value is not None:
            for each in (value,) if isinstance(value, Struct) else value:
                yield from _paths(each)


def _find_paths(kind: Any, is_bound: bool = False) -> bool:
    """Note where a type holds paths. A handler keeps to `within` for those that are anywhere but in a field."""
    if kind == Path and not is_bound:
        raise TypeError("A request holds a path that no token could be checked against. Give it a field of its own.")
    if not (isinstance(kind, type) and issubclass(kind, Struct)):
        return bool([inner for inner in get_args(kind) if _find_paths(inner, is_bound)])
    fields = get_type_hints(kind, include_extras=True)
    _WITH_PATHS[kind] = {
        name: each == Path for name, each in fields.items() if each == Path or _find_paths(each, "within" in fields)
    }
    return bool(_WITH_PATHS[kind])


for _kind in VERBS:
    _find_paths(_kind)
