"""Rewrites matrix products, and attention, into what the tiled schedules take."""
