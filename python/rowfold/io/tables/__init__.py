"""From a file's bytes to columns of cells, and from cells to numbers and ids."""
