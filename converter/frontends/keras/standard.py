"""Standard YOLOv3 and YOLOv3-tiny as Keras JSON, for files that hold weights only."""

import re
from collections import Counter, defaultdict
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import STANDARD_ARCHITECTURES
from converter.frontends.keras.archive import Archive, Shapes, StoredLayer, Weights, make_natural_sort_key
from converter.frontends.keras.topology import Json

_NESTED_PARTS = {"yolov3": [3, 3, 3, 10, 12, 12, 104], "yolov3-tiny": [2, 2, 3, 3, 14]}
"""How many layers with weights each of yolov3-tf2's nested models has."""
_DISTINGUISHING_CLASSES = ("leakyrelu", "upsampling2d", "zeropadding2d")
"""The layers without weights that differ between repositories."""
_SAVE_MODEL_REMEDY = (
    "Save the whole model with model.save(), or write model.to_json() to a file and name that in the "
    "config: architecture: model.json"
)


class StandardNetwork:
    """A model's JSON, and the shapes of the weights of each layer that has some."""

    def __init__(self, architecture: str, head_channels: int, image_channels: int = 3) -> None:
        self.layers: list[Json] = []
        self.shapes: dict[str, Shapes] = {}
        self._channels: dict[str, int] = {}
        self._head_channels = head_channels
        image = self._add_layer(
            "InputLayer", [], image_channels, batch_input_shape=[None, None, None, image_channels]
        )
        heads = self._build_yolov3(image) if architecture == "yolov3" else self._build_yolov3_tiny(image)
        connections = {"input_layers": [[image, 0, 0]], "output_layers": [[head, 0, 0] for head in heads]}
        self.model = {"class_name": "Model", "config": {"name": "yolo", "layers": self.layers, **connections}}

    def _build_yolov3(self, x: str) -> list[str]:
        x = self._add_conv_block(x, 32, 3)
        stages = []
        for width, repeats in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
            x = self._add_conv_block(
                self._add_layer("ZeroPadding2D", [x], padding=[[1, 0], [1, 0]]), width, 3, stride=2
            )
            for _ in range(repeats):
                x = self._add_layer(
                    "Add", [x, self._add_conv_block(self._add_conv_block(x, width // 2, 1), width, 3)]
                )
            stages.append(x)
        heads: list[str] = []
        for width, stage in zip((512, 256, 128), stages[::-1], strict=False):
            x = self._add_upsample_concat(x, width, stage) if heads else x
            for size in (1, 3, 1, 3, 1):
                x = self._add_conv_block(x, width if size == 1 else 2 * width, size)
            heads.append(self._add_head(x, 2 * width))
        return heads

    def _build_yolov3_tiny(self, x: str) -> list[str]:
        stages = []
        for width in (16, 32, 64, 128, 256, 512):
            stages.append(self._add_conv_block(x, width, 3))
            strides = [1, 1] if width == 512 else [2, 2]
            x = self._add_layer(
                "MaxPooling2D", stages[-1:], pool_size=[2, 2], strides=strides, padding="same"
            )
        x = self._add_conv_block(self._add_conv_block(x, 1024, 3), 256, 1)
        return [self._add_head(x, 512), self._add_head(self._add_upsample_concat(x, 128, stages[4]), 256)]

    def _add_upsample_concat(self, x: str, width: int, earlier: str) -> str:
        x = self._add_layer("UpSampling2D", [self._add_conv_block(x, width, 1)], size=[2, 2])
        return self._add_layer("Concatenate", [x, earlier], width + self._channels[earlier], axis=-1)

    def _add_head(self, x: str, width: int) -> str:
        return self._add_conv(self._add_conv_block(x, width, 3), self._head_channels, 1, 1, bias=True)

    def _add_conv_block(self, x: str, width: int, size: int, stride: int = 1) -> str:
        x = self._add_layer(
            "BatchNormalization", [self._add_conv(x, width, size, stride, bias=False)], epsilon=1e-3
        )
        self.shapes[x] = ((width,),) * 4
        return self._add_layer("LeakyReLU", [x], alpha=0.1)

    def _add_conv(self, x: str, width: int, size: int, stride: int, bias: bool) -> str:
        window = {
            "kernel_size": [size] * 2,
            "strides": [stride] * 2,
            "padding": "valid" if stride > 1 else "same",
        }
        name = self._add_layer("Conv2D", [x], width, filters=width, use_bias=bias, **window)
        self.shapes[name] = ((size, size, self._channels[x], width), (width,))[: 1 + bias]
        return name

    def _add_layer(self, kind: str, inputs: list[str], channels: int = 0, **config: Any) -> str:
        name = f"{kind.lower()}_{len(self.layers)}"
        nodes = [[[source, 0, 0, {}] for source in inputs]] if inputs else []
        self.layers.append(
            {"name": name, "class_name": kind, "config": {"name": name, **config}, "inbound_nodes": nodes}
        )
        self._channels[name] = channels or self._channels[inputs[0]]
        return name


def match_standard_network(
    archive: Archive, architecture: str | None
) -> tuple[str, StandardNetwork, Weights]:
    """Return the name, definition and weights of the standard network that `archive` fits.

    In both networks, layers with weights of one shape lie on one path. So every repository and Keras
    version stores those in the same order, however it names and nests them and orders the rest.
    """
    queues: dict[Shapes, list[list[Any]]] = defaultdict(list)
    owners = list(dict.fromkeys(layer.path[0] for layer in archive.layers))

    def get_creation_order(layer: StoredLayer) -> tuple[int, list[Any]]:
        """Sort by name within a nested model, since its frozen layers are stored last."""
        return owners.index(layer.path[0]), make_natural_sort_key(layer.path[-1])

    for layer in sorted(archive.layers, key=get_creation_order) if archive.frozen_last else archive.layers:
        if any(layer.shapes):  # Metrics hold scalars.
            queues[layer.shapes].append(layer.arrays)
    head_channels = next((shapes[1][0] for shapes in queues if list(map(len, shapes)) == [4, 1]), 1)
    image_channels = 1 if any(shapes[0][:3] == (3, 3, 1) for shapes in queues) else 3
    for name in [architecture] if architecture else STANDARD_ARCHITECTURES:
        network = StandardNetwork(name, head_channels, image_channels)
        if Counter(network.shapes.values()) == {shapes: len(queue) for shapes, queue in queues.items()}:
            if not architecture and not _has_known_origin(archive, name, network):
                raise InputError(
                    t"The model file holds weights only. They have the shapes of {name}, but do not show its "
                    t"upsampling and activations, in which repositories differ: "
                    t"hunglc007/tensorflow-yolov4-tflite, for one, upsamples bilinearly.",
                    f"{_SAVE_MODEL_REMEDY}. If it has Darknet's nearest upsampling and leaky ReLU, say: "
                    f"architecture: {name}",
                    ErrorCode.CONFIG_MISMATCH,
                )
            return (
                name,
                network,
                {(key,): queues[shapes].pop(0) for key, shapes in network.shapes.items()},
            )
    mismatch = f"do not fit {architecture}" if architecture else "fit neither yolov3 nor yolov3-tiny"
    raise InputError(
        t"The model file holds weights only, and its {len(archive.layers)} layers {mismatch}.",
        _SAVE_MODEL_REMEDY,
        ErrorCode.WEIGHTS_MISMATCH,
    )


def _has_known_origin(archive: Archive, name: str, network: StandardNetwork) -> bool:
    """Whether the file is nested as yolov3-tf2's are, or lists the layers that keras-yolo3's have."""
    if sorted(Counter(layer.path[0] for layer in archive.layers).values()) == _NESTED_PARTS[name]:
        return True
    actual_counts = Counter(re.sub(r"_\d+$|_", "", layer) for layer in archive.layer_names)
    expected_counts = Counter(layer["class_name"].lower() for layer in network.layers)
    return all(actual_counts[kind] == expected_counts[kind] for kind in _DISTINGUISHING_CLASSES)
