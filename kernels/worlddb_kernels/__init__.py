"""Search kernels: arrays in, arrays out, with several back ends behind one interface."""

from worlddb_kernels.backends import load_kernels
from worlddb_kernels.codebook import Codebook
from worlddb_kernels.interface import Kernels
from worlddb_kernels.lexicon import Postings
from worlddb_kernels.metrics import Metric, unit_rows
from worlddb_kernels.records import Matches, Nearest
from worlddb_kernels.routes import Packed, Route, Searched
from worlddb_kernels.scopes import Scope, Table

__all__ = [
    "Codebook",
    "Kernels",
    "Matches",
    "Metric",
    "Nearest",
    "Packed",
    "Postings",
    "Route",
    "Scope",
    "Searched",
    "Table",
    "load_kernels",
    "unit_rows",
]
