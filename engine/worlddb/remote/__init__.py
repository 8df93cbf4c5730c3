"""Calls across a socket: their bytes, the client that sends them, and the gateway that checks and runs them."""
