"""`worlddb mcp`. It needs the extra `mcp`."""
