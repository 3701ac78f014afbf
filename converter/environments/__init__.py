"""Other Python environments, and the worker processes that run in them."""
