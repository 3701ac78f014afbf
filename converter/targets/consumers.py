"""The names of the consumers: the programs that can load a built `.rknn`."""

CONSUMER_NAMES = ["native"]
"""Each names a module of converter.codegen.consumers that defines `CONSUMER`."""
DEFAULT_CONSUMER = "native"
