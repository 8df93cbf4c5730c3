"""The numba back end.

numba notices a change only in the file that defines a kernel. After editing `intrinsics.py` or `tuning.py`, delete
this folder's `__pycache__`.
"""
