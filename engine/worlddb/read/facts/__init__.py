"""What holds, and of whom: timelines, identities and versions."""
