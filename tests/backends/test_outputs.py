from types import SimpleNamespace

import numpy as np
import pytest

from converter.backends.fingerprint import Fingerprint
from converter.backends.outputs import ToolkitEngine, find_output_order
from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.schemas.recipe import PROBES

SHAPES = {"head_0": (40, 2, 2), "head_1": (10, 4, 4)}
"""Four anchors at one stride and one at the next: as many values in both."""
DETECTOR = SimpleNamespace(get_output_shapes=lambda: SHAPES)


def create_fake_process(*shapes):
    return SimpleNamespace(
        run_inference=lambda _: [np.zeros((1, *shape)) for shape in shapes],
        create_error=lambda what: ToolError(what, "", ErrorCode.WORKER_FAILED),
    )


def test_outputs_of_one_size_are_identified_by_shape():
    process = create_fake_process(SHAPES["head_1"], SHAPES["head_0"])
    order = find_output_order(process, SimpleNamespace(detector=DETECTOR), None, [None])
    assert order == ["head_1", "head_0"]
    assert [output.shape[1:] for output in ToolkitEngine(process, DETECTOR, order)(None)] == [
        *SHAPES.values()
    ]


def test_outputs_of_other_shapes_are_an_error():
    process = create_fake_process((2, 2, 40), (4, 4, 10))
    with pytest.raises(ToolError, match="instead of"):
        find_output_order(process, SimpleNamespace(detector=DETECTOR), None, [None])
    with pytest.raises(ToolError, match="instead of"):
        ToolkitEngine(process, DETECTOR, list(SHAPES))(None)


def test_a_fingerprint_of_release_0_1_0_opens_without_an_order(tmp_path):
    np.savez_compressed(tmp_path / PROBES, pixels=np.zeros((2, 4, 4, 3), np.uint8), outputs=np.ones((2, 3)))
    fingerprint = Fingerprint.from_directory(tmp_path)
    assert fingerprint.output_order is None
    assert fingerprint.compute_differences(lambda _: [np.ones(2), np.zeros(1)]).tolist() == [[0, 0, 1]] * 2
