"""Elementwise operations and reductions: what each means and how each target spells it."""
