"""What `verify` checks beyond the log."""
