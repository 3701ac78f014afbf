"""Everything between an image and its detections except the network. It also runs on a board.

The package needs only NumPy, OpenCV and Python 3.9, and uses relative imports, so that it can be copied.
"""
