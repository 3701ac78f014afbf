"""A reader for each model format. All of them produce the same graph type."""
