"""The bounds on what one call may carry. Each is refused with `InvalidInput` before any work is done."""

from worlddb_ledger import InvalidInput

TEXT_CHARACTERS = 1_000_000
QUERY_CHARACTERS = 100_000
NAME_CHARACTERS = 1_024
BATCH_ITEMS = 100_000
BATCH_CHARACTERS = 256_000_000
TRANSACTION_ITEMS = 1_000_000
PATH_SEGMENTS = 256
METADATA_BYTES = 65_536
METADATA_DEPTH = 32
FILTER_DEPTH = 32
FILTER_VALUES = 100_000
DIMENSIONS = 16_384
SPACES = 32
RESULTS = 100_000
PACK_TOKENS = 10_000_000
VALUE_CHARACTERS = 32_000_000
# Room for a message with images inline, which are not stored.
RECORD_CHARACTERS = 67_108_864
ARCHIVE_BYTES = 17_179_869_184
MCAP_RECORD_BYTES = 268_435_456
SERVER_BODY_BYTES = 67_108_864
SERVER_BUFFERED_BYTES = 1_073_741_824
SERVER_IMPORT_BYTES = 17_179_869_184
SERVER_QUERY_STEPS = 1_000
SERVER_CALLS = 1_024
SERVER_TRANSACTIONS = 4_096
# A tenant's share of those. The operator can change the first two for each tenant.
TENANT_CALLS_PER_SECOND = 2_000
TENANT_CALLS = 128
TENANT_BODY_BYTES = 134_217_728
TENANT_BUFFERED_BYTES = 268_435_456
TENANT_TRANSACTIONS = 256
TENANT_STREAMS = 4
TOKEN_DAYS = 36_500


def check_limit(amount: int, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise InvalidInput(f"{what}: {amount:,} is over the limit of {limit:,}. {remedy}")
