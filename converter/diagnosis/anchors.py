"""A detector's anchors as a config writes them: one list, and a mask for each head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from converter.runtime.spec import Detector

Masks = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Anchors:
    sizes_wh: tuple[tuple[float, float], ...]
    masks: Masks

    @classmethod
    def from_detector(
        cls, detector: Detector, listed: Sequence[tuple[float, float]] | None = None
    ) -> Anchors:
        """`listed` is the config's whole list. It defaults to the heads' anchors, sorted by area."""
        used = {anchor for head in detector.heads for anchor in head.anchors_wh}
        sizes = tuple((w, h) for w, h in listed or sorted(used, key=lambda wh: (wh[0] * wh[1], wh)))
        return cls(sizes, tuple(tuple(map(sizes.index, head.anchors_wh)) for head in detector.heads))

    def apply_to(self, detector: Detector) -> Detector:
        heads = [
            replace(head, anchors_wh=[self.sizes_wh[index] for index in mask])
            for head, mask in zip(detector.heads, self.masks, strict=True)
        ]
        return replace(detector, heads=heads)

    def scale_by(self, factor_x: float, factor_y: float) -> Anchors:
        sizes = tuple((round(w * factor_x, 1), round(h * factor_y, 1)) for w, h in self.sizes_wh)
        return replace(self, sizes_wh=sizes)

    def can_be_in_cells(self, strides: Sequence[int]) -> bool:
        """Return whether every anchor is smaller than one cell of the coarsest head."""
        return max(map(max, self.sizes_wh)) < max(strides)

    def convert_to_pixels(self, strides: Sequence[float]) -> Anchors:
        """Multiply each anchor by the stride of the first head that uses it."""
        heads, sizes = list(zip(self.masks, strides, strict=True)), []
        for index, (width, height) in enumerate(self.sizes_wh):
            stride = next((stride for mask, stride in heads if index in mask), min(strides))
            sizes.append((round(width * stride, 1), round(height * stride, 1)))
        return replace(self, sizes_wh=tuple(sizes))
