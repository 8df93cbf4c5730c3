"""What follows from the log: lookup tables, worlds, timelines and edges."""
