"""Running `export_onnx` on a model, with a config that fits it."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from converter.common.errors import InputError
from converter.config import Config
from converter.frontends.export import export_onnx
from converter.frontends.parity import create_unoptimized_session
from converter.schemas.conversion import Conversion


@dataclass
class ConvertedModel:
    path: Path
    conversion: Conversion

    @property
    def facts(self):
        return self.conversion.facts

    @property
    def graph(self):
        return onnx.load(self.path).graph

    @property
    def ops(self):
        return Counter(node.op_type for node in self.graph.node)

    def run_model(self, nhwc):
        images = np.ascontiguousarray(np.transpose(nhwc, (0, 3, 1, 2)), np.float32)
        return [
            head.transpose(0, 2, 3, 1)
            for head in create_unoptimized_session(self.path).run(None, {"images": images})
        ]


def convert(model, directory, size=(64, 32), classes=2, heads=2, input=None, **keys):
    scratch = Path(tempfile.mkdtemp(dir=directory))
    keys = {
        "anchors": [[10 + n, 12 + n] for n in range(9)],
        "masks": [[3 * n, 3 * n + 1, 3 * n + 2] for n in reversed(range(heads))],
        **keys,
    }
    config = Config(
        name="test",
        model=model,
        targets=["rv1126b"],
        classes=[f"class{n}" for n in range(classes)],
        input={"width": size[0], "height": size[1], **(input or {})},
        **keys,
    )
    return ConvertedModel(scratch / "model.onnx", export_onnx(config, model, scratch / "model.onnx", scratch))


def generate_image(size=(64, 32)):
    return np.random.default_rng(1).random((1, size[1], size[0], 3), np.float32)


def expect_input_error(code, match=None, **values):
    """Expect an InputError with `code` and `values`. `match` distinguishes causes that share a code."""
    return pytest.raises(
        InputError,
        match=match,
        check=lambda error: error.code == code and values.items() <= error.values.items(),
    )


def assert_same_heads(actual, expected, tolerance=1e-4):
    for actual_head, expected_head in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_head, expected_head, rtol=0, atol=tolerance)
