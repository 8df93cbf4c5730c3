"""`sync_to`: brings what is new in a world to a world of another store. docs/fleet.md gives the rules."""
