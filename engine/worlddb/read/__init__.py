"""The read path: filter, lanes, fuse, authority, pack, gate."""
