"""One module for each command. Errors are subclasses of `Yolo2RknnError`; a failed gate is a result."""
