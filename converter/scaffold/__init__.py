"""Writing a first config for a model: the work of `init`."""
