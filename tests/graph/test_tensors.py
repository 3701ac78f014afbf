import numpy as np
import pytest

from converter.common.errors import InputError
from converter.graph import layers
from converter.graph.data_movement import NCHW, NHWC
from converter.graph.node import list_nodes, make_input
from converter.graph.tensors import LayoutTensor, rearrange_tensor

FEATURES = LayoutTensor(layers.make_conv(make_input((6, 4)), np.zeros((8, 3, 1, 1))), NHWC)


@pytest.mark.parametrize(
    ("function", "ops", "axes", "shape"),
    [
        (lambda a: a.reshape(1, 24, 8).reshape(1, 4, 6, 8), [], NHWC, (1, 8, 4, 6)),
        (lambda a: a.transpose(0, 3, 1, 2), [], NCHW, (1, 8, 4, 6)),
        (lambda a: a.repeat(2, axis=1).repeat(3, axis=2), ["Resize"], NHWC, (1, 8, 8, 18)),
        (lambda a: a.reshape(1, 4, 6, 2, 4).swapaxes(3, 4).reshape(a.shape), ["Select"], NHWC, (1, 8, 4, 6)),
        (lambda a: a[:, 1::2, :, 2:], ["Select", "Slice"], NHWC, (1, 6, 2, 6)),
    ],
)
def test_data_movement_is_recognized(function, ops, axes, shape):
    tensor = rearrange_tensor(FEATURES, function).tensor
    assert ([node.op for node in list_nodes([tensor.node])[2:]], tensor.axes, tensor.node.shape) == (
        ops,
        axes,
        shape,
    )


@pytest.mark.parametrize(
    "function", [lambda a: a.reshape(1, 6, 4, 8), lambda a: a[:, ::-1], lambda a: np.tile(a, (1, 2, 1, 1))]
)
def test_other_moves_are_rejected(function):
    with pytest.raises(InputError, match="reshaping"):
        _ = rearrange_tensor(FEATURES, function).tensor
