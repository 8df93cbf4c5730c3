"""The weights of the default ranking and of the gate, as log-odds. tools/tune.py prints them."""

# Each feature's weight in a store with vectors, and in one without.
RANKING = {
    "coverage": (0.9, 0.47),
    "coverage_in_chat": (1.33, 2.95),
    "every_keyword": (8.98, 3.37),
    "words_nearby": (2.1, 4.27),
    "words_before": (0.5, 0.5),
    "session_words": (1.68, 2.31),
    "phrases": (0.6, 0.75),
    "best_passage": (0.18, 0.0),
    "meaning": (0.19, 0.0),
    "meaning_in_chat": (0.32, 0.0),
    "meaning_before": (0.32, 0.0),
    "meaning_nearby": (0.33, 0.0),
    "continuity": (-0.89, 0.0),
    "named_speaker": (2.11, 1.99),
    "person": (0.54, 0.51),
    "has_digit": (0.3, 0.28),
    "asks": (-0.52, -0.43),
    "answers": (0.21, 0.59),
    "opens_session": (0.84, 1.12),
    "lecture": (-2.78, -3.27),
    "lecture_if_you": (5.37, 4.18),
    "lecture_if_we": (1.7, 1.75),
    "has_date_if_when": (0.68, 1.01),
    "near_date": (3.26, 3.54),
    "on_date": (2.08, 2.08),
}

# Each signal's weight in a small world and in a large one, with vectors and then without.
GATE = {
    "bias": (-3.49, -5.09, -1.11, -3.85),
    "cosine": (12.94, 2.56, 0.0, 0.0),
    "first_cosine": (0.0, 2.81, 0.0, 0.0),
    "coverage": (-0.92, 1.66, 5.87, 3.31),
    "known_words": (0.0, 4.62, 0.0, 5.4),
    "on_date": (1.7, 1.11, 1.37, 0.72),
    "other_speaker": (0.0, -2.13, 0.0, -2.23),
}
