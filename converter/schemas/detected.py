"""What `detect` returns. `--json` prints the same fields."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from converter.common.text import format_names
from converter.schemas.record import Record


class Box(Record):
    """One detection, in the pixels of its image or frame."""

    class_name: str
    class_id: int
    score: float
    xyxy: tuple[float, float, float, float]

    def __repr__(self) -> str:
        return f"<Box {self.class_name} {self.score:.2f} at {' '.join(f'{v:.0f}' for v in self.xyxy)}>"


class Detected(Record):
    """The detections in an image, or in an array, which has no `image` and gets no `drawing`."""

    image: Path | None
    drawing: Path | None
    detections: list[Box]

    def __repr__(self) -> str:
        return f"<Detected {self.image.name if self.image else 'array'}: {count_by_class(self.detections)}>"


class DetectedFrame(Record):
    """The detections in one frame of a video."""

    frame: int
    """Counted from 0."""
    seconds: float
    detections: list[Box]

    def __repr__(self) -> str:
        return f"<DetectedFrame {self.frame} at {self.seconds:.2f} s: {count_by_class(self.detections)}>"


class DetectedVideo(Record):
    """The detections in every frame of the video `image`."""

    image: Path
    drawing: Path
    cut_off: bool
    frames: list[DetectedFrame]

    @property
    def detections(self) -> list[Box]:
        """Those of all frames together."""
        return [box for frame in self.frames for box in frame.detections]

    def __repr__(self) -> str:
        return (
            f"<DetectedVideo {self.image.name}, {len(self.frames)} frames: {count_by_class(self.detections)}>"
        )


class DetectedList(list[Detected | DetectedVideo]):
    """A list that shows only its first few results."""

    def __repr__(self) -> str:
        return f"[{format_names([repr(result) for result in self], max_count=3)}]"


def count_by_class(boxes: Iterable[Box]) -> str:
    """Such as "3 car, 1 person"."""
    return format_names(
        [f"{count} {name}" for name, count in Counter(box.class_name for box in boxes).most_common()], 4
    )
