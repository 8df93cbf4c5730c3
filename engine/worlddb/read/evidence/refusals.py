"""Words a refusal, as fully as the budget allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from worlddb.results import Evidence, Reason, Recall, Status

_EXPLANATIONS = {
    Reason.NO_EVIDENCE: "nothing in this world supports an answer.",
    Reason.OVER_BUDGET: "the evidence does not fit. Raise max_tokens.",
    Reason.UNRESOLVED_CONFLICT: "the facts disagree. Retire or retract one side.",
    Reason.AMBIGUOUS_ENTITY: "a name fits several entities. Say its kind, ask in a narrower world, or merge them.",
    Reason.INCOMPLETE_PROVENANCE: "what would answer has lost all its sources.",
}


@dataclass(eq=False)
class Refusal(Exception):
    reason: Reason
    conflicts: list[Evidence] = field(default_factory=list)
    omitted: int = 0
    unmatched: list[str] = field(default_factory=list)
    # In place of the reason's usual one.
    explanation: str = ""

    def as_recall(self, max_tokens: int, count: Callable[[str], int], trace: dict[str, Any]) -> Recall:
        status, reason = Status.INSUFFICIENT_EVIDENCE, self.reason
        explanation = self.explanation or _EXPLANATIONS[reason]
        wordings = (f"{status} ({reason}): {explanation}", f"{status} ({reason})", str(reason))
        text = next((wording for wording in wordings if count(wording) <= max_tokens), "")
        return Recall(status, reason, [], self.conflicts, self.omitted, text, count(text), trace, [], self.unmatched)
