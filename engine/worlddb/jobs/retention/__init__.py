"""Retention: what is old, what has ended or only repeats, what is still needed, and the run that erases the rest."""
