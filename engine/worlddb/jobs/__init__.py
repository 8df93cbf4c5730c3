"""All that runs behind the calls, and the one scheduler that runs it."""
