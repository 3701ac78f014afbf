"""YOLOv5, YOLOv7, Ultralytics' YOLOv3 and Darknet's `new_coords`: YOLOv3's layout with bounded sizes.

center = (cell + 2 * sigmoid(t) - 0.5) * stride, which is YOLOv3's with a scale_xy of 2
size = (2 * sigmoid(t))^2 * anchor
"""

import numpy as np

from ..logits import apply_sigmoid
from .yolov3 import YoloV3


class YoloV5(YoloV3):
    name = "yolov5"
    scale_xy = 2.0
    training_side = 640
    training_input = YoloV3.training_input | {"pad": 114}

    def compute_size_factor(self, logits: np.ndarray) -> np.ndarray:
        return (2 * apply_sigmoid(logits)) ** 2

    def compute_log_size_slope(self, logits: np.ndarray) -> np.ndarray:
        return 2 * (1 - apply_sigmoid(logits))


HEAD_FORMAT = YoloV5()
