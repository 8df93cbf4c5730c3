"""Decides when nothing may expire by itself."""

# A setting that `backup` gives its copy, so that looking into an old backup erases nothing from it.
UNWRITTEN_BACKUP = "unwritten backup"
