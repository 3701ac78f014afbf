"""Full YOLOv3 with seeded weights: right for structure, time and memory, and no detector."""

import json
from pathlib import Path

import h5py
import numpy as np

SHARED = Path(__file__).parents[2] / "shared" / "data"
GRAPH = SHARED / "models" / "graphs" / "yolov3-keras-2.2.4.json"
ANCHORS = [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]]
MASKS = [[6, 7, 8], [3, 4, 5], [0, 1, 2]]


def write_seeded_yolov3(path: Path, graph: Path = GRAPH, seed: int = 0) -> Path:
    """Write an .h5 as keras-yolo3 saves it, in about a second and without TensorFlow.

    Activations keep their size through the network, and few cells score as objects.
    """
    text = graph.read_text()
    layers = json.loads(text)["config"]["layers"]
    inputs = {
        layer["name"]: [link[0] for node in layer["inbound_nodes"] for link in node] for layer in layers
    }
    residuals = {inputs[inputs[layer["name"]][1]][0] for layer in layers if layer["class_name"] == "Add"}
    random = np.random.default_rng(seed)
    channels: dict[str, int] = {}
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = text
        stored = file.create_group("model_weights")
        stored.attrs.update(layer_names=list(inputs), keras_version="2.2.4", backend="tensorflow")
        for layer in layers:
            name, kind, config = layer["name"], layer["class_name"], layer["config"]
            input_channels = [channels[source] for source in inputs[name]] or [3]
            width = channels[name] = (
                sum(input_channels) if kind == "Concatenate" else config.get("filters", input_channels[0])
            )
            arrays = {}
            if kind == "Conv2D":
                shape = (*config["kernel_size"], input_channels[0], width)
                arrays["kernel"] = random.standard_normal(shape, np.float32) * (2 / np.prod(shape[:3])) ** 0.5
                if config["use_bias"]:
                    arrays["kernel"] /= 4
                    arrays["bias"] = np.tile([0] * 4 + [-3] * (width // 3 - 4), 3)
            elif kind == "BatchNormalization":
                arrays["gamma"] = random.uniform(0.8, 1.2, width) * (0.2 if name in residuals else 1)
                arrays["beta"], arrays["moving_mean"] = random.normal(0, 0.05, (2, width))
                arrays["moving_variance"] = random.uniform(0.8, 1.2, width)
            group = stored.create_group(name)
            group.attrs["weight_names"] = [f"{name}/{role}:0".encode() for role in arrays]
            for role, values in arrays.items():
                group[f"{name}/{role}:0"] = values.astype(np.float32)
    return path
