"""What is derived from each space's vectors: scales, codes and approximate indexes."""
