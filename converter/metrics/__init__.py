"""Matching, average precision, drift, and the detection of duplicate objects."""
