"""One kernel as steps with placements: where schedules and meshes meet the lowering."""
