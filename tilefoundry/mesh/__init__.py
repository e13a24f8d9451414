"""The mesh language: placing work and data by hand."""
