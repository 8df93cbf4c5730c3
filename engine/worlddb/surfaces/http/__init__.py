"""`worlddb serve`. It needs the extra `server`."""
