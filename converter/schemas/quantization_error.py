"""How far the quantized model's tensors are from the float model's."""

from converter.schemas.record import Record


class LayerError(Record):
    """How far one tensor of the emulated 8-bit model is from the float model's."""

    name: str
    op: str
    snr_db: float
    """Signal to noise at this tensor, counting all the error before it and any deliberate clipping."""
    share: float
    """Estimated percent of the error in the detections that arises in this layer."""


class HeadError(Record):
    """One head of the quantized model against the float model's, on a sample of the images."""

    stride: int
    cosine: float
    """Over all values. Low by design where logits that no box uses are clipped."""
    mean_error: float | None
    """Mean absolute difference of the logits that make a box above the score floor, if there are any."""
    max_error: float | None
