"""The files that hold nodes and vectors once they are sealed, and the manifest that names them."""
