"""Reads a robot's recording in MCAP. Only this folder knows the libraries of the extra `mcap`."""
