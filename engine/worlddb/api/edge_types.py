"""`EdgeType`: the base of a caller's own edge types."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from worlddb.results import Edge

if TYPE_CHECKING:
    from worlddb.api.world import World


class EdgeType:
    """Override any of the three, and pass an instance to `World.register_edge_type`.

    `context` is the world that the call was made on, usable only until the method returns. It has `get` and `edges`
    and, in a commit, `add`, `assert_fact`, `assert_facts`, `retire`, `retract`, `link`, `link_many` and `unlink`.
    """

    def on_insert(self, edge: Edge, context: "World") -> None:
        """Runs inside the commit, with the edge in place. Raise to reject the whole transaction."""

    def on_delete(self, edge: Edge, context: "World") -> None:
        """Runs inside the commit, with the edge gone. Raise to reject the whole transaction."""

    def on_query_rewrite(self, edge: Edge, reached: str, context: "World") -> Iterable[str] | None:
        """Runs when a query crosses the edge to the node `reached`, and may send it elsewhere.

        Return the ids to go to instead, or None to go there.
        """
        return None
