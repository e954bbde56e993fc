"""Features, labels and the split, from tables with a row for each node."""
