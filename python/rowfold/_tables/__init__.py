"""Embedding tables whose gradient is kept as rows, until the user's own optimizer steps."""
