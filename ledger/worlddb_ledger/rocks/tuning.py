"""RocksDB's options, and the reason for each that is not its default."""

from typing import NamedTuple

import rocksdict

from worlddb_ledger.rocks.families import Family

# Each edit begins a new MANIFEST. One that went on would quote the keys of files that a purge has deleted.
MANIFEST_BYTES = 1


class Buffers(NamedTuple):
    """The cache of blocks read, and each family's buffer of writes."""

    cache_bytes: int = 64 << 20
    write_bytes: int = 32 << 20


def forced_compaction() -> rocksdict.CompactOptions:
    options = rocksdict.CompactOptions()
    options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
    return options


def family_options(family: Family, cache: rocksdict.Cache, write_bytes: int, create: bool) -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(create)
    options.create_missing_column_families(create)
    # The default mode drops, without a word, every commit that follows a flipped bit.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    # Elsewhere keys only rise, so each flush stays a file, and files are better few. The tables' are merged anyway.
    options.set_write_buffer_size(write_bytes // 2 if family is Family.TABLES else write_bytes)
    options.set_max_total_wal_size(max(8 * write_bytes, 16 << 20))
    options.set_max_open_files(128)
    # In the default 64 shards, three files that share one take turns, and every read reopens one of them.
    options.set_table_cache_num_shard_bits(0)
    options.set_max_file_opening_threads(1)
    options.set_keep_log_file_num(1)
    options.set_max_log_file_size(1 << 20)
    options.set_max_manifest_file_size(MANIFEST_BYTES)
    options.set_manifest_preallocation_size(0)
    options.set_stats_dump_period_sec(0)
    options.set_stats_persist_period_sec(0)
    # Bodies are compressed one by one, and hashes and vectors do not compress.
    options.set_compression_type(rocksdict.DBCompressionType.none())
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(cache)
    if family is Family.TABLES:
        blocks.set_bloom_filter(10, False)
    options.set_block_based_table_factory(blocks)
    return options
