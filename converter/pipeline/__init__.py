"""The stages, and the runner that decides which of them are stale."""
