"""Complex numbers as pairs of real ones, so that no later stage knows of them."""
