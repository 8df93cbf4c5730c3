"""Takes a request to its handler, by the table of verbs."""
