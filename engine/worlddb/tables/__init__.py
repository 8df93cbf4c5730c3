"""Arrow and Parquet, in and out. These run in the caller's process, so a server needs no pyarrow."""
