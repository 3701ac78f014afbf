"""Cut a TFLite file at its heads, and translate both parts with tf2onnx."""

import copy
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensorflow.lite.tools import flatbuffer_utils  # noqa: TID251
from tf2onnx import tfonnx  # noqa: TID251

from converter.common.errors import InputError
from converter.frontends.errors import (
    create_corrupt_model_error,
    create_quantized_model_error,
    translate_parse_errors,
)
from converter.frontends.image_input import require_single_input
from converter.frontends.source_node import SourceNode
from converter.frontends.translation import TENSORFLOW_ROLES, Translation, partition_postprocessing
from converter.graph.heads import find_heads_by_operator
from converter.graph.topology import create_unsupported_operator_error, sort_topologically

_TENSORFLOW_NAMES = {
    "AVERAGE_POOL_2D": "AvgPool",
    "BATCH_MATMUL": "BatchMatMulV2",
    "CONCATENATION": "ConcatV2",
    "CONSTANT": "Const",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2dNative",
    "DEQUANTIZE": "Cast",  # Of float16 constants: a file with quantized tensors is rejected.
    "DIV": "RealDiv",
    "FULLY_CONNECTED": "MatMul",
    "GATHER": "GatherV2",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
    "REDUCE_PROD": "Prod",
}
"""The TFLite operators whose TensorFlow name differs by more than case and underscores."""
_PARSE_ERRORS = (LookupError, TypeError, ValueError, struct.error)
_WITH_CODE_OR_STATE = ("CUSTOM", "IF", "WHILE", "CALL", "STABLEHLO", "VAR_HANDLE", "READ_VARIABLE")


def run(path: Path) -> Translation:
    if path.read_bytes()[4:8] != b"TFL3":
        raise create_corrupt_model_error(path, "TFLite model", "it lacks the TFL3 identifier")
    return _translate_model(_TfliteGraph(path))


class _TfliteGraph:
    """The main graph of a TFLite file. Tensor names may repeat, so each gets its index appended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with translate_parse_errors(path, "TFLite model", *_PARSE_ERRORS):
            self.model = flatbuffer_utils.read_model(str(path))
            self.graph = self.model.subgraphs[0]
        self.indices: dict[str, int] = {}
        for number, tensor in enumerate(self.graph.tensors):
            if tensor.quantization is not None and tensor.quantization.scale is not None:
                raise create_quantized_model_error("integer tensors with a scale")
            name = f"{(tensor.name or b'').decode(errors='replace').partition(';')[0]}#{number}"
            tensor.name, self.indices[name] = name.encode(), number
        self._names = list(self.indices)
        self.inputs, self.outputs = self.get_names(self.graph.inputs), self.get_names(self.graph.outputs)
        self._producers = {name: op for op in self.graph.operators for name in self.get_names(op.outputs)}

    def get_names(self, numbers: Sequence[int] | None) -> list[str]:
        return [] if numbers is None else [self._names[number] for number in numbers if number >= 0]

    def get_inputs(self, name: str) -> list[str]:
        return self.get_names(self._producers[name].inputs) if name in self._producers else []

    def get_op(self, name: str) -> str:
        if name not in self._producers:
            return "INPUT" if name in self.inputs else "CONSTANT"
        index = self._producers[name].opcodeIndex
        custom_name = self.model.operatorCodes[index].customCode
        return (
            f"CUSTOM {custom_name.decode()}"
            if custom_name
            else flatbuffer_utils.opcode_to_name(self.model, index)
        )

    def get_tensorflow_op(self, name: str) -> str:
        op = self.get_op(name)
        return _TENSORFLOW_NAMES.get(op, op.title().replace("_", ""))

    def translate_subgraph(
        self, inputs: list[str], tensors: list[str], outputs: list[str], destination: str
    ) -> bytes:
        """Write the producers of `tensors` to the TFLite file `destination`, and return it as ONNX."""
        operators = {self._producers[name] for name in tensors if name in self._producers}
        graph, model = copy.copy(self.graph), copy.copy(self.model)
        graph.inputs, graph.outputs = ([self.indices[name] for name in names] for names in (inputs, outputs))
        graph.operators = [copy.copy(op) for op in self.graph.operators if op in operators]
        codes = sorted({op.opcodeIndex for op in graph.operators})
        for op in graph.operators:
            op.opcodeIndex = codes.index(op.opcodeIndex)
        model.operatorCodes = [self.model.operatorCodes[code] for code in codes]
        model.subgraphs, model.signatureDefs, model.metadata = [graph], None, None
        flatbuffer_utils.write_model(model, destination)
        with translate_parse_errors(self.path, "TFLite model", *_PARSE_ERRORS):
            translated = tfonnx.process_tf_graph(
                None, opset=13, tflite_path=destination, continue_on_error=True
            )
        return translated.make_model("cut").SerializeToString()


def _translate_model(file: _TfliteGraph) -> Translation:
    heads = find_heads_by_operator(
        file.inputs, file.outputs, file.get_inputs, file.get_tensorflow_op, TENSORFLOW_ROLES
    )
    needed = sort_topologically(heads, file.get_inputs)
    for name in needed:
        if file.get_op(name).startswith(_WITH_CODE_OR_STATE):
            raise create_unsupported_operator_error(f"the operator {file.get_op(name)} ({name!r})")
    image = require_single_input([name for name in needed if name in file.inputs])
    tensor = file.graph.tensors[file.indices[image]]
    shape = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    parts = partition_postprocessing(image, heads, file.outputs, file.get_inputs, file.get_tensorflow_op)
    postprocessing, untranslated = None, parts.arithmetic + parts.unsupported
    if parts.outputs:
        with suppress(InputError):  # The notes will say that the decode is unread.
            postprocessing = file.translate_subgraph(
                parts.inputs, parts.arithmetic, parts.outputs, "tail.tflite"
            )
            untranslated = parts.unsupported
    return Translation(
        network=file.translate_subgraph([image], needed, heads, "cut.tflite"),
        postprocessing=postprocessing,
        untranslated=[
            SourceNode(file.get_op(name), name, file.get_inputs(name), [name]) for name in untranslated
        ],
        outputs=file.outputs,
        image=image,
        image_shape=[int(side) if side > 0 else None for side in shape],
        directory=Path.cwd(),
    )
