"""rknn-toolkit 1.7: the original RV1126 and the RV1109.

This follows Rockchip's manuals. It has not yet been run against the real toolkit.
"""

import shutil
from typing import Any

import numpy as np

from converter.backends.eval_perf import parse_layer_times
from converter.backends.npu import summarize_graph_cost
from converter.backends.rknn1_ranges import Entries, HybridConfig, UnknownLayerError
from converter.backends.toolkit import Toolkit
from converter.graph.graph import INPUT
from converter.quantization.scheme import QuantizationScheme, list_quantized_tensors
from converter.schemas.npu import Npu
from converter.schemas.recipe import CompiledRecipe, Recipe
from converter.targets.profiles import TOOLKIT1_NPU


class Toolkit1(Toolkit):
    """Builds `normal` with the plain call, and every other method through the two hybrid steps."""

    _arguments: dict[str, Any]
    """What `calibrate` leaves for the call that builds."""

    def calibrate_ranges(self, recipe: Recipe, images: list[np.ndarray]) -> CompiledRecipe:
        self._arguments = {"options": self._get_options(recipe), "dataset": self.process.write_images(images)}
        compiled = CompiledRecipe(**dict(recipe))
        if recipe.method_spec.is_minmax:
            return compiled
        config = HybridConfig(self.graph, self.process.call("calibrate", **self._arguments))
        try:
            compiled, self._arguments["edits"] = _merge_ranges(compiled, config)
        except UnknownLayerError as error:
            raise self.process.create_error(
                f"named its layers in an unforeseen way ({', '.join(list(config.entries)[:3])}), so "
                f"{error} cannot be found among them; quantize.method: normal needs no names"
            ) from None
        return compiled

    def export(self, recipe: CompiledRecipe) -> None:
        call = "build" if recipe.method_spec.is_minmax else "compile"
        for destination, precompile in ((self.request.artifact, False), (self.request.precompiled, True)):
            if destination:
                self.process.call(call, path="built.rknn", precompile=precompile, **self._arguments)
                shutil.move(self.process.directory / "built.rknn", destination)

    def restore_state(self, recipe: CompiledRecipe, pixels: np.ndarray) -> None:
        """Nothing to do: this simulator runs the saved file."""

    def start_simulator(self) -> None:
        (self.process.directory / "saved.rknn").symlink_to(self.request.artifact.absolute())
        self.process.call("start_simulator", path="saved.rknn")

    def summarize_cost(self, recipe: CompiledRecipe, simulating: bool) -> Npu:
        simulated = parse_layer_times(self.process.capture_output("eval_perf")) if simulating else []
        return summarize_graph_cost(simulated, self.graph, self.request.target)

    def _get_options(self, recipe: Recipe) -> dict[str, Any]:
        spec = self.request.detector.input
        return {
            "target_platform": [self.request.target.name],
            "mean_values": [list(spec.mean)],
            "std_values": [list(spec.std)],
            "reorder_channel": "0 1 2" if spec.channels == 3 else None,
            "quantized_algorithm": recipe.method_spec.toolkit_algorithm,
            "batch_size": 8,  # The default of 100 runs out of memory.
        }


def _merge_ranges(recipe: CompiledRecipe, config: HybridConfig) -> tuple[CompiledRecipe, Entries]:
    """Convert tuned ranges to config edits, or for another method copy the toolkit's into the recipe."""
    listed = set(config.tensors.values())
    if missing := set(config.graph.output_names) - listed:
        raise UnknownLayerError(min(missing))
    toolkit_ranges, edits, notes = config.get_ranges(), {}, list(recipe.notes)
    if recipe.method_spec.is_tuned:
        edits = config.compute_edits(recipe.ranges)
        toolkit_ranges |= {key: recipe.ranges[name] for key, name in config.tensors.items()}
        rounded = list_quantized_tensors(config.graph, QuantizationScheme(TOOLKIT1_NPU, per_channel=False))
        if dropped := [name for name in rounded if name not in listed]:
            notes.append(f"The toolkit has no layer for the tuned ranges of {', '.join(dropped)}.")
        if unknown := [key for key in toolkit_ranges if key not in config.tensors]:
            notes.append(f"These layers of the toolkit keep its own ranges: {', '.join(unknown)}.")
    # A tensor that the toolkit does not list is not rounded on its own, so the emulator must not round it.
    ranges = {INPUT: recipe.ranges[INPUT]} | {
        name: toolkit_ranges[key] for key, name in config.tensors.items()
    }
    return recipe.model_copy(
        update={"ranges": ranges, "toolkit_ranges": toolkit_ranges, "notes": notes}
    ), edits
