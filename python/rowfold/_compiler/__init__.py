"""The message compiler. It knows torch, and nothing of PyG. docs/architecture.md has its outline."""
