"""Tests of the config against the float model, for the mistakes that float and INT8 share."""
