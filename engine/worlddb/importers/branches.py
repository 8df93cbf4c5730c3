"""A conversation in which a message was edited is a tree. Only the branch that was shown last holds."""

from collections.abc import Mapping

from worlddb_ledger import InvalidInput

OFF_BRANCH = "not on the branch that was shown last"


def last_branch(parents: Mapping[str, str | None], last: str | None) -> list[str]:
    """From the root to `last` or, if the tree lacks that, to the leaf that was written last."""
    if last not in parents:
        inner = set(parents.values())
        last = next((name for name in reversed([*parents]) if name not in inner), next(iter(parents), None))
    branch: list[str] = []
    while last is not None and last in parents:
        if len(branch) == len(parents):
            raise InvalidInput("Its messages' parents form a loop. Remove the conversation, or export it again.")
        branch.append(last)
        last = parents[last]
    return branch[::-1]
