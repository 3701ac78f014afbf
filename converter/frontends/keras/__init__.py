"""Read the files of every Keras version as JSON and arrays, without executing their code."""
