"""The public classes: thin, typed methods that each build one request."""
