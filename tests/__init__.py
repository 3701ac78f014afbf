"""The tests. None may let a real toolkit search for a board, here or in a process that it starts."""

import os

os.environ["YOLO2RKNN_NO_BOARDS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime before `converter`.
