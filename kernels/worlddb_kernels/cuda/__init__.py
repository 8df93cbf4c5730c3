"""The CUDA back end: kernels in `.cu` files, which CuPy compiles on first use, and the host code that launches them."""
