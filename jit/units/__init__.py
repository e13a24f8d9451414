"""The meaning of a mesh: which values differ by unit, and that difference as an array axis."""
