"""The files that are written beside a `.rknn` for the program that loads it."""
