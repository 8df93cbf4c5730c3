"""Puts any model's cosines on the default model's scale, which is the one that the gate was fitted on."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from worlddb.models.change_probes import CHANGE_PROBES
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.models.embedding import Embedding

# Each question is answered by its own statement, and by none of the others.
PROBES = (
    ("What instrument do I play?", "I have been taking cello lessons since spring."),
    ("Where is the spare key?", "The spare key is under the flowerpot by the back door."),
    ("What did the doctor say about my knee?", "My physio thinks the knee will heal in six weeks."),
    ("Which database does the billing service use?", "We moved billing over to PostgreSQL last quarter."),
    ("When is my sister's wedding?", "My sister is getting married on the ninth of August."),
    ("Why did the conveyor stop?", "Belt 3 halted because a carton jammed the rollers."),
    ("What food can't I eat?", "I am allergic to shellfish and peanuts."),
    ("How do I get to work?", "I cycle to the office unless it is raining."),
    ("What is the name of my dog?", "We adopted a beagle and called him Pepper."),
    ("Which novel did I enjoy most?", "The best book I read this year was a sea story."),
    ("How much was the rent increase?", "The landlord put the rent up by eighty a month."),
    ("What language am I learning?", "I practise Portuguese every morning with flashcards."),
)
# The default model's mean cosine for the pairs that do not belong together, and for those that do.
DEFAULT_MEANS = (0.04, 0.54)
# How far its unrelated pairs spread. The best of several is some deviations above their mean.
_USUAL_SPREAD, _DEVIATIONS = 0.065, 4
# To allow for more would refuse most paraphrases.
_NOISE_MAX = 0.12
# Neither of a pair has to do with the other.
_FOREIGN_PROBES = (
    ("Wann fährt mein Zug?", "Mein Nachbar züchtet Bienen."),
    ("Welche Farbe hat unser Sofa?", "Ich habe meinen Schirm verloren."),
    ("¿Cuándo sale mi tren?", "Mi vecino cría abejas."),
    ("¿De qué color es nuestro sofá?", "He perdido mi paraguas."),
    ("我的火车几点开？", "我的邻居养蜜蜂。"),
    ("我们的沙发是什么颜色？", "我把雨伞弄丢了。"),
)


class Scale(NamedTuple):
    slope: float = 1.0
    offset: float = 0.0
    # How much higher than the default model's its best chance cosines are, on that scale.
    noise: float = 0.0

    def apply(self, cosine: float) -> float:
        return self.slope * cosine + self.offset


_scales: WeakKeyDictionary[Embedding, Scale | None] = WeakKeyDictionary()
_foreign: WeakKeyDictionary[Embedding, float] = WeakKeyDictionary()
_changes: WeakKeyDictionary[Embedding, tuple[NDArray[np.float32], float]] = WeakKeyDictionary()


def scale_of(embedding: Embedding) -> Scale | None:
    """Embeds the probes once for each open store. None if the model does not tell their pairs apart."""
    if embedding.record.name == DEFAULT_MODEL:
        return Scale()
    if embedding not in _scales:
        unrelated, related, spread = probe(embedding)
        slope = (DEFAULT_MEANS[1] - DEFAULT_MEANS[0]) / max(related - unrelated, 1e-9)
        is_telling = related - unrelated > 2 * spread
        noise = min(_DEVIATIONS * max(slope * spread - _USUAL_SPREAD, 0.0), _NOISE_MAX)
        _scales[embedding] = Scale(slope, DEFAULT_MEANS[0] - slope * unrelated, noise) if is_telling else None
    return _scales[embedding]


def foreign_chance_of(embedding: Embedding) -> float:
    """The model's own cosine for unrelated texts in another language than English. Found once."""
    if embedding not in _foreign:
        questions, statements = zip(*_FOREIGN_PROBES, strict=True)
        _foreign[embedding] = float(np.vecdot(embedding.queries(questions), embedding.passages(statements)).mean())
    return _foreign[embedding]


def change_of(embedding: Embedding) -> tuple[NDArray[np.float32], float]:
    """Return a direction and an offset, with which a remark scores about 0 and news of a change 1. Found once."""
    if embedding not in _changes:
        vectors = embedding.passages([text for pair in CHANGE_PROBES for text in pair])
        remark, news = vectors[::2].mean(axis=0), vectors[1::2].mean(axis=0)
        direction = (news - remark) / max(float((news - remark) @ (news - remark)), 1e-9)
        _changes[embedding] = direction, -float(direction @ remark)
    return _changes[embedding]


def probe(embedding: Embedding) -> tuple[float, float, float]:
    """Return the mean cosine of unrelated pairs, that of related ones, and the spread of the unrelated."""
    questions, statements = zip(*PROBES, strict=True)
    cosines = embedding.queries(questions) @ embedding.passages(statements).T
    unrelated = cosines[~np.eye(len(PROBES), dtype=np.bool_)]
    return float(unrelated.mean()), float(cosines.diagonal().mean()), float(unrelated.std())
