"""Errors, progress, text files and concurrency."""
