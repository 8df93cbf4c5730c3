"""Files that survive a power loss, threads that survive an interrupt, and turns with the GIL."""
