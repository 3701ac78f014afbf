"""The inputs from which any engine is created. Importing this module loads no NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from converter.targets import Target

if TYPE_CHECKING:
    import numpy as np

    from converter.environments.toolkits import ToolkitInstallation
    from converter.runtime.spec import Detector


@dataclass(frozen=True, kw_only=True)
class EngineArguments:
    """The inputs of an engine. Its `EngineSpec` says which of the optional ones it requires."""

    target: Target
    detector: Detector
    float_model: Path
    recipe_directory: Path
    artifact: Path
    """The path of the `.rknn`, which must exist only if `needs_artifact`."""
    precompiled: Path | None = None
    toolkit: ToolkitInstallation | None = None
    """Required if `needs_toolkit`."""
    device: str | None = None
    """A connected board's ID. Required if `needs_device`."""
    sample_pixels: Sequence[np.ndarray] = ()
    """A few preprocessed images, to identify outputs of equal shape. Used if `needs_device`."""
    thread_count: int = 1
    """Threads for each inference, if the engine can use several."""
