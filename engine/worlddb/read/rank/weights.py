"""The weights of the default ranking and of the gate, as log-odds. tools/tune.py prints them."""

# Each feature's weight in a store with vectors, and in one without.
RANKING = {
    "coverage": (1.13, 0.88),
    "coverage_in_chat": (1.58, 3.28),
    "every_keyword": (8.66, 3.25),
    "words_nearby": (2.07, 4.23),
    "words_before": (0.39, 0.89),
    "session_words": (1.69, 2.22),
    "best_passage": (0.19, 0.0),
    "meaning": (0.19, 0.0),
    "meaning_in_chat": (0.31, 0.0),
    "meaning_before": (0.3, 0.0),
    "meaning_nearby": (0.34, 0.0),
    "continuity": (-0.96, 0.0),
    "named_speaker": (2.09, 2.02),
    "person": (0.52, 0.5),
    "has_digit": (0.3, 0.3),
    "asks": (-0.5, -0.36),
    "answers": (0.15, 0.43),
    "opens_session": (0.81, 1.14),
    "lecture": (-2.87, -3.63),
    "lecture_if_you": (5.4, 4.79),
    "lecture_if_we": (1.94, 2.02),
    "has_date_if_when": (0.69, 0.98),
    "near_date": (3.27, 3.61),
    "on_date": (2.13, 2.03),
}

# Each signal's weight in a small world and in a large one, with vectors and then without.
GATE = {
    "bias": (-2.44, -3.61, -1.12, -3.1),
    "cosine": (9.56, 1.45, 0.0, 0.0),
    "first_cosine": (0.0, 1.4, 0.0, 0.0),
    "coverage": (3.7, 3.2, 6.09, 4.75),
    "known_words": (0.0, 3.77, 0.0, 4.11),
    "on_date": (1.22, 0.0, 1.18, 0.0),
    "other_speaker": (0.0, -0.43, 0.0, -0.36),
    "lead": (0.0, 0.49, 0.0, 0.58),
}
# From these log-odds that another speaker tells it of themselves, a question is refused whatever its score.
OTHER_SPEAKER_FROM = (0.88, 1.02)

# Each sign that a later statement updates an earlier one, with vectors and then without.
FOLLOWING = {
    "bias": (-8.12, -4.19),
    "question_cosine": (7.64, 0.0),
    "statement_cosine": (5.98, 0.0),
    "change": (4.25, 0.0),
    "lead": (20.97, 0.0),
    "question_words": (-1.92, 1.12),
    "statement_words": (-1.25, 5.78),
    "asks": (-1.0, -1.0),
    "same_session": (-1.5, -1.5),
}
# From these chances, a later statement is packed, is named beside the earlier one, and comes before it.
PACKED_FROM, NOTED_FROM, FIRST_FROM = 0.002, 0.2, 0.75
# The last of these for plain news of a change, to which no other earlier statement is as near.
NEWS_FIRST_FROM = 0.4
