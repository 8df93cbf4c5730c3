"""WorldDB: an embedded memory engine for AI agents."""
