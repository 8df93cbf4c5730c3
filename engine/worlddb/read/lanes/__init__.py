"""The ways to find candidates for a question: words, vectors, names, state and dates."""
