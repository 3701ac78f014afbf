"""The description of a detector: its input, its outputs and its postprocessing. Imports no NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Color = Literal["rgb", "bgr", "gray"]
Resize = Literal["letterbox", "letterbox_top_left", "stretch"]


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes the model's input."""

    size_wh: tuple[int, int]
    color: Color = "rgb"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    """One value for each channel, as in `std`."""
    std: tuple[float, ...] = (255.0, 255.0, 255.0)
    resize: Resize = "letterbox"
    pad: int = 128

    def __post_init__(self) -> None:
        for name, number_type in (("size_wh", int), ("mean", float), ("std", float)):
            object.__setattr__(self, name, tuple(map(number_type, getattr(self, name))))

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3


@dataclass(frozen=True)
class Output:
    """One output tensor of the converted model. It holds raw logits."""

    name: str
    role: str
    """What the tensor holds. The head format and the task define the roles."""
    channels: int


@dataclass(frozen=True)
class Head:
    """The outputs at one stride: those of the head format, then those of the task."""

    stride: int
    outputs: list[Output]
    anchors_wh: list[tuple[float, float]] = field(default_factory=list)
    """Empty in an anchor-free format."""
    scale_xy: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "anchors_wh", [(float(w), float(h)) for w, h in self.anchors_wh])


@dataclass(frozen=True)
class Detector:
    """The facts of the model file, merged with the settings of the config."""

    input: Preprocessing
    heads: list[Head]
    """Largest stride first."""
    classes: list[str]
    """The classes in which detections are reported."""
    source_classes: list[str]
    members: list[list[int]]
    """For each of `classes`, the indices into `source_classes` of the classes that it merges."""
    head_format: str = "yolov3"
    task: str = "detect"
    selection: str = "nms"
    score: float = 0.25
    class_scores: dict[str, float] = field(default_factory=dict)
    iou: float = 0.45
    max_boxes: int = 100
    objectness_only: bool = False

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Detector:
        """Return the detector of a parsed manifest.json. `source_classes` lists its class channels."""
        tensor, postprocess, classes = manifest["input"], manifest["postprocess"], manifest["classes"]
        heads = []
        for stride, group in groupby(manifest["outputs"], lambda output: output["stride"]):
            tensors = list(group)
            outputs = [Output(each["name"], each["role"], each["channels"]) for each in tensors]
            heads.append(Head(stride, outputs, tensors[0]["anchors"], tensors[0]["scale_xy"]))
        members = [manifest["members"].get(name, [name]) for name in classes]
        offsets = [0, *accumulate(map(len, members))]
        return cls(
            input=Preprocessing(
                (tensor["width"], tensor["height"]),
                **{key: tensor[key] for key in ("color", "mean", "std", "resize", "pad")},
            ),
            heads=heads,
            classes=classes,
            source_classes=[name for names in members for name in names],
            members=[list(range(start, stop)) for start, stop in zip(offsets, offsets[1:])],
            head_format=manifest["head"],
            **{key: value for key, value in postprocess.items() if key != "score_floor"},
        )

    @property
    def source_class_indices(self) -> list[int]:
        """For each class channel of the converted heads, its index into `source_classes`."""
        return [index for members in self.members for index in members]

    @property
    def thresholds(self) -> list[float]:
        """The score that a detection of each class must exceed."""
        return [self.class_scores.get(name, self.score) for name in self.classes]

    def get_output_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Return the channels, rows and columns of each output by name, in the model's output order."""
        width, height = self.input.size_wh
        return {
            output.name: (output.channels, height // head.stride, width // head.stride)
            for head in self.heads
            for output in head.outputs
        }

    def group_by_head(self, outputs: Sequence[T]) -> Iterator[tuple[Head, list[T]]]:
        """Yield each head with its slice of `outputs`."""
        remaining = iter(outputs)
        for head in self.heads:
            yield head, [next(remaining) for _ in head.outputs]
