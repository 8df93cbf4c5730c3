"""The parts of compare_peers.py: the data, the measuring, one module for each system, and the report."""
