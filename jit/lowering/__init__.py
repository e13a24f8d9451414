"""Turns a placed graph into one unit's program."""
