"""One command's run on one config. Only the functions that declare stages take a `BuildContext`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, translate_system_errors
from converter.config import Config, load_config
from converter.dataset.images import ImageFile
from converter.dataset.labels import Labels, list_label_files, load_labels
from converter.environments.toolkits import ToolkitInstallation, find_toolkit
from converter.frontends.files import list_model_files
from converter.pipeline.image_sets import ImageSets
from converter.pipeline.stage import StageRunner
from converter.runtime.spec import Detector
from converter.schemas.manifest import File
from converter.storage.download import fetch_model
from converter.storage.layout import FLOAT_MODEL
from converter.storage.workspace import Workspace, open_workspace
from converter.targets import Target

ConfigLike = Config | Path | str


@dataclass
class LabelSource:
    """The labels of `verify.labels` as a stage input. They are parsed on first use."""

    path: Path | None = field(compare=False)
    file_digests: list[tuple[str, str]]
    images: list[ImageFile]
    class_map: dict[str, str]
    _labels: Labels | None = field(default=None, compare=False)

    def load_labels(self, detector: Detector) -> Labels | None:
        if self.path and self._labels is None:
            self._labels = load_labels(self.path, self.images, detector, self.class_map)
        return self._labels


class BuildContext:
    """A config, its locked output directory, and its inputs, each found and checked once.

    `config_path` is relative to the output directory, and distinguishes the configs that share it.
    """

    def __init__(self, config: Config, workspace: Workspace, config_path: str | None = None) -> None:
        self.config, self.config_path = config, config_path
        self.workspace, self.runner = workspace, StageRunner(workspace)
        self.images = ImageSets(config, self.runner)
        self._toolkits: dict[int, ToolkitInstallation] = {}

    def get_toolkit(self, target: Target) -> ToolkitInstallation:
        if (generation := target.npu.toolkit_generation) not in self._toolkits:
            self._toolkits[generation] = find_toolkit(target, self.config.quantize.toolkit_version)
        return self._toolkits[generation]

    @cached_property
    def source_path(self) -> Path:
        config = self.config
        if isinstance(config.model, str):
            return fetch_model(config.model, str(config.sha256), config.architecture)
        return config.model

    @cached_property
    def source_files(self) -> list[File]:
        """The name and digest of each of the source model's files."""
        paths, output_path = (
            list_model_files(self.source_path, self.config.architecture),
            self.workspace.root / FLOAT_MODEL,
        )
        if output_path.resolve() in map(Path.resolve, paths):
            raise InputError(
                t"{output_path} is both the model and an output.",
                "Set --out to another directory.",
                ErrorCode.OUTPUT_CONFLICT,
            )
        files = [File(file=path.name, sha256=self.workspace.hasher.hash_file(path)) for path in paths]
        if self.config.sha256 not in (None, *(file.sha256 for file in files)):
            path, actual_sha256 = paths[0], files[0].sha256
            raise InputError(
                t"{path} has the SHA-256 {actual_sha256}, but the config's sha256 is {self.config.sha256}.",
                "Fetch the model again. Change sha256 only if you know that the model was replaced.",
                ErrorCode.DIGEST_MISMATCH,
            )
        return files

    @cached_property
    def labels(self) -> LabelSource:
        root, hash_file = self.config.verify.labels, self.workspace.hasher.hash_file
        digests = (
            [(os.path.relpath(path, root), hash_file(path)) for path in list_label_files(root)]
            if root
            else []
        )
        return LabelSource(root, digests, self.images.all_verification, self.config.verify.class_map)


@contextmanager
def open_build_context(config: ConfigLike, out: Path | str | None) -> Iterator[BuildContext]:
    """Load the config and lock its output directory."""
    settings = config if isinstance(config, Config) else load_config(config)
    with (
        translate_system_errors(),
        open_workspace(Path(out or Path("artifacts", settings.name))) as workspace,
    ):
        config_path = None if isinstance(config, Config) else os.path.relpath(config, workspace.root)
        yield BuildContext(settings, workspace, config_path)
