"""Search kernels: arrays in, arrays out, with several back ends behind one interface."""

from worlddb_kernels.backends import load_kernels
from worlddb_kernels.codebook import Codebook
from worlddb_kernels.interface import Kernels, Matches, Packed, Postings

__all__ = ["Codebook", "Kernels", "Matches", "Packed", "Postings", "load_kernels"]
