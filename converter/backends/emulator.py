"""The emulator: a recipe's arithmetic on ONNX Runtime, with no toolkit."""

from pathlib import Path

from converter.graph.onnx_io import read_onnx
from converter.graph.runtime import OnnxRunner
from converter.quantization.fake_quant import QuantizedModel
from converter.runtime.spec import Preprocessing
from converter.schemas.recipe import MODEL, Recipe


def open_emulator(recipe_directory: Path, spec: Preprocessing) -> OnnxRunner:
    return QuantizedModel.from_recipe(
        read_onnx(recipe_directory / MODEL), Recipe.load(recipe_directory)
    ).create_runner(spec)
