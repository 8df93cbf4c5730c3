"""Work done after the commit that calls for it: it reads, thinks outside the write lock, and writes."""
