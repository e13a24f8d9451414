"""The program as immutable values, and its meaning in NumPy."""
