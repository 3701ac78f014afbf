"""rknn-toolkit2: the RV1126B and the other current chips.

It takes outside ranges only through its two hybrid steps: a model with quantize and dequantize nodes
crashes its compiler or silently becomes float16.
"""

import re
import shutil
from typing import Any

import numpy as np

from converter.backends.layer_table import LayerTableError, read_layer_table
from converter.backends.npu import summarize_layer_table
from converter.backends.toolkit import Toolkit
from converter.graph.graph import Graph
from converter.quantization.minmax import select_extreme_images
from converter.schemas.npu import Npu
from converter.schemas.recipe import MMSE_IMAGES_FILE, CompiledRecipe, Ranges, Recipe

_MARGIN_IMAGE_COUNT = 12
_MARGIN = 1.25
"""Widens the extremes of _MARGIN_IMAGE_COUNT images to about those of a full calibration set."""
_COPY_SUFFIX = re.compile(r"(_(int8|mp|pad|tp|rs|sw|mm)|#\d+)+$")
"""The suffix of the toolkit's copies of a graph tensor: 8-bit, half pooled, padded or transposed."""
_CONSTANT = re.compile(r"_([wb]|\d+)(?![a-z\d])")
"""Follows a node's name in those of its weight, bias or other constants, whole or in parts."""
_ATTENTION_FUSION = "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"
"""This rule raises an IndexError on YOLO11's attention, which runs on the NPU without it."""


class Toolkit2(Toolkit):
    """Calibrates in the first hybrid step, and compiles in the second with the ranges that it is given."""

    def calibrate_ranges(self, recipe: Recipe, images: list[np.ndarray]) -> CompiledRecipe:
        if not recipe.method_spec.reports_final_ranges:
            np.savez_compressed(self.request.recipe_directory / MMSE_IMAGES_FILE, pixels=images)
        toolkit_ranges = {} if recipe.precision == "float16" else self._choose_ranges(recipe, images)
        ranges = recipe.ranges | _rename_to_graph_tensors(toolkit_ranges)
        return CompiledRecipe(**dict(recipe) | {"ranges": ranges, "toolkit_ranges": toolkit_ranges})

    def export(self, recipe: CompiledRecipe) -> None:
        self._compile_model(recipe, verbose=True)
        self.process.call("export", path="built.rknn")
        shutil.move(self.process.directory / "built.rknn", self.request.artifact)

    def restore_state(self, recipe: CompiledRecipe, pixels: np.ndarray) -> None:
        """Its simulator cannot run a saved file, so the model is built again."""
        if not recipe.method_spec.reports_final_ranges:
            # Its search runs inside the second step and shows its results nowhere, so it has to run again.
            with np.load(self.request.recipe_directory / MMSE_IMAGES_FILE) as stored:
                self._run_first_step(recipe, list(stored["pixels"]), recipe.method_spec.toolkit_algorithm)
        elif recipe.precision != "float16":
            self._run_first_step(recipe, [pixels], "normal")
        self._compile_model(recipe, verbose=False)

    def start_simulator(self) -> None:
        self.process.call("start_simulator")

    def summarize_cost(self, recipe: CompiledRecipe, simulating: bool) -> Npu:
        try:
            table = read_layer_table(self.process.log_path.read_text(errors="replace"))
        except LayerTableError as error:
            raise self.process.create_error(
                f"{error}, so the build cannot be checked for slow layers"
            ) from None
        return summarize_layer_table(table, self.graph, self.request.target, recipe)

    def _compile_model(self, recipe: CompiledRecipe, verbose: bool) -> None:
        if recipe.precision == "float16":
            self.process.call("compile_float", options=self._get_options(), verbose=verbose)
            return
        # It rejects a name that it does not list, as that of a SiLU's sigmoid. Each border keeps its range.
        named = [name for name in recipe.toolkit_ranges if not name.endswith("_int8")]
        self.process.call(
            "compile",
            ranges=recipe.toolkit_ranges if recipe.method_spec.reports_final_ranges else {},
            float16=[name for name in named if _COPY_SUFFIX.sub("", name) in recipe.float16_layers],
            verbose=verbose,
        )

    def _choose_ranges(self, recipe: Recipe, images: list[np.ndarray]) -> Ranges:
        """Return a range for each of the toolkit's tensors, by the toolkit's names."""
        method = recipe.method_spec
        if method.is_minmax:
            # The first step takes longer over each image than we do, so it gets only those that matter.
            images = select_extreme_images(self.graph, images, self.request.detector.input)
        if not method.is_tuned:
            toolkit_ranges = self._calibrate_tensors(recipe, images)
            if method.needs_toolkit and method.reports_final_ranges:
                # Repeat the calls of `restore_state`, so that both produce the same model.
                self._run_first_step(recipe, images[:1], "normal")
            return toolkit_ranges
        # One image is enough to learn its names, unless it makes tensors of its own, which need ranges.
        toolkit_ranges = (
            {} if _has_split_convolution(self.graph) else self._calibrate_tensors(recipe, images[:1])
        )
        if not toolkit_ranges or any(
            _COPY_SUFFIX.sub("", name) not in recipe.ranges for name in toolkit_ranges
        ):
            toolkit_ranges = self._calibrate_tensors(recipe, images[:_MARGIN_IMAGE_COUNT])
        return {
            name: recipe.ranges.get(_COPY_SUFFIX.sub("", name), (low * _MARGIN, high * _MARGIN))
            for name, (low, high) in toolkit_ranges.items()
        }

    def _calibrate_tensors(self, recipe: Recipe, images: list[np.ndarray]) -> Ranges:
        listed = self._run_first_step(recipe, images, recipe.method_spec.toolkit_algorithm)
        return {name: (low, high) for name, (low, high) in listed.items() if not self._is_constant(name)}

    def _is_constant(self, name: str) -> bool:
        """The toolkit lists weights that have one range too, and another range on those ruins the model."""
        return any(name[: mark.start()] in self.graph.nodes for mark in _CONSTANT.finditer(name))

    def _run_first_step(self, recipe: Recipe, images: list[np.ndarray], algorithm: str | None) -> Ranges:
        options = self._get_options() | {
            "quantized_algorithm": algorithm,
            "quantized_method": "channel" if recipe.weights == "per_channel" else "layer",
        }
        ranges: Ranges = self.process.call(
            "calibrate", options=options, dataset=self.process.write_images(images)
        )
        return ranges

    def _get_options(self) -> dict[str, Any]:
        spec = self.request.detector.input
        return {
            "target_platform": self.request.target.name,
            "mean_values": [list(spec.mean)],
            "std_values": [list(spec.std)],
            "custom_string": self.request.custom_string or None,
            "disable_rules": [_ATTENTION_FUSION],
        }


def _has_split_convolution(graph: Graph) -> bool:
    """The toolkit splits a 1x1 convolution that is the only consumer of a Concat with a Resize."""
    consumers = (
        graph.get_sole_consumer(node, "Conv")
        for node in graph.layers
        if node.op == "Concat" and any(producer.op == "Resize" for producer in node.producers)
    )
    return any(conv and conv.inputs[1].shape[2:] == (1, 1) for conv in consumers)


def _rename_to_graph_tensors(toolkit_ranges: Ranges) -> Ranges:
    """Rename ranges to graph names. For the input and outputs, the 8-bit copy takes precedence."""
    copies = {_COPY_SUFFIX.sub("", name): limits for name, limits in toolkit_ranges.items()}
    in_8_bits = {
        name.removesuffix("_int8"): toolkit_ranges[name] for name in toolkit_ranges if name.endswith("_int8")
    }
    return copies | toolkit_ranges | in_8_bits
