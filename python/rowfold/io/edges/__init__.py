"""A graph's edges, from a table or from one of the formats made for graphs."""
