"""What `accelerate` does for a model beyond its layers: dropout, dense products and row gathers."""
