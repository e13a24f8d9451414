"""Index arithmetic, meshes and placements."""
