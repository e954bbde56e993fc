"""What `rowfold inspect` finds out about a graph: its structure, and whether reordering pays."""
