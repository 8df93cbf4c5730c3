"""Runs the command as `python -m worlddb.surfaces.cli`."""

from worlddb.surfaces.cli import main

main()
