"""Puts the lanes' candidates in one order."""
