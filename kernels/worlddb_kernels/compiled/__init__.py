"""The numba back end.

numba notices a change only in the file that defines a kernel. After editing anything that it calls in another, delete
this folder's `__pycache__`.
"""
