"""The rule for how long the log is kept, and the job that prunes it."""

from worlddb.core.store import Store
from worlddb.requests import RetainLog
from worlddb_ledger import pack

_RULE = "retain log"


def retain_log(store: Store, request: RetainLog) -> None:
    store.check_writable()
    rule = b"" if request.max_age_us is None else pack(request.max_age_us)
    store.ledger.maintain(lambda draft: draft.set_setting(_RULE, rule))
