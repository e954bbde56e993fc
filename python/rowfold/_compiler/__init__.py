"""The message compiler. It knows torch, and nothing of PyG. See docs/architecture.md."""
