"""Every call, as a plain value. The public methods build these, and an executor runs them."""

# ruff: noqa: F403
from worlddb.requests.base import *
from worlddb.requests.inspection import *
from worlddb.requests.queries import *
from worlddb.requests.reads import *
from worlddb.requests.upkeep import *
from worlddb.requests.writes import *
