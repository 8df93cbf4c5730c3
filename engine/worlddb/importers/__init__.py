"""Reads files into a world: one module for each format, and a driver that they share."""
