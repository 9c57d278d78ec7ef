"""What the whole package shares: arrays, checks, the boundary, batching and compiling."""
