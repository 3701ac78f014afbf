"""What the stand-in runtime replays: some inputs of a model, and its outputs for them."""

import struct
from dataclasses import dataclass

import numpy as np

from benchmarks.c_harness import TYPE_CODES, OutputTensor

FIXED_POINT, AFFINE = 1, 2


@dataclass(frozen=True)
class Recording:
    names: list[str]
    """Of the outputs, in the runtime's order."""
    frames: list[tuple[np.ndarray, list[OutputTensor]]]
    """Each input's pixels, with its outputs. Float32 represents the NPU's float16."""
    quantization: int = AFFINE

    def reorder_outputs(self, order):
        frames = [(pixels, [tensors[i] for i in order]) for pixels, tensors in self.frames]
        return Recording([self.names[i] for i in order], frames, self.quantization)

    def save(self, file):
        pixels, tensors = self.frames[0]
        height, width, channels = pixels.shape
        parts = [struct.pack("=5I", width, height, channels, len(tensors), len(self.frames))]
        for name, tensor in zip(self.names, tensors, strict=True):
            code = TYPE_CODES[tensor.raw.dtype.name.replace("float32", "float16")]
            described = (*tensor.raw.shape[-3:], code, self.quantization, tensor.zero_point, tensor.scale)
            parts.append(struct.pack("=64s5Iif", name.encode(), *described))
        for pixels, tensors in self.frames:
            parts += [pixels.tobytes(), *(tensor.raw.tobytes() for tensor in tensors)]
        file.write_bytes(b"".join(parts))
        return file
