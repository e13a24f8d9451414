"""Sorting and searching, written in the other kinds of node."""
