"""What `scripts/gpu-check` runs. Only `ratios` and what it imports need rowfold itself."""
