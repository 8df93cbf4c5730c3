"""The only code that knows RocksDB: opening, recovery, reads and atomic writes."""
