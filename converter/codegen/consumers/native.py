"""The default consumer: the C project in `board/`."""

import logging
from pathlib import Path

from converter.codegen.build import BuildSpec
from converter.codegen.consumers.base import Consumer
from converter.codegen.export import find_unsupported_feature, list_project_files, write_board
from converter.runtime.spec import Detector
from converter.targets import Target

log = logging.getLogger(__name__)


class NativeConsumer(Consumer):
    """Accepts every build, since the manifest describes it. Omits `board/` if the C cannot decode it."""

    def find_incompatibility(self, target: Target, detector: Detector) -> None:
        return None

    def needs_selftest(self, target: Target, detector: Detector) -> bool:
        return _has_c_project(target, detector)

    def list_files(self, build: BuildSpec) -> list[str]:
        if not _has_c_project(build.target, build.detector):
            return []
        return [f"board/{name}" for name in list_project_files()]

    def write_files(self, build: BuildSpec, samples_path: Path | None, directory: Path) -> None:
        if _has_c_project(build.target, build.detector):
            write_board(build, samples_path, directory / "board")
        elif build.target.board_code:
            feature = find_unsupported_feature(build.detector)
            log.warning("%s: board/ is not written: the C decoder lacks %s", build.target.name, feature)


def _has_c_project(target: Target, detector: Detector) -> bool:
    return target.board_code and not find_unsupported_feature(detector)


CONSUMER = NativeConsumer()
