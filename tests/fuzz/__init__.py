"""A seeded differential fuzzer: random programs must do what they do under NumPy."""
