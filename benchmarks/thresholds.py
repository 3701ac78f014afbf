"""Wall time of `build` and `verify` after a new threshold, for YOLOv3-tiny on the 447 labeled images.

Run as `python -m benchmarks.thresholds FOLDER`. A build that is already in FOLDER is used again.
"""

import sys
from pathlib import Path

import converter
from benchmarks.models import write_config
from benchmarks.speed import COMMAND, time_command


def main(directory: Path) -> None:
    out = directory / "out"
    converter.build(write_config(directory, "tiny"), out)
    built = (out / "rv1126b/tiny.rknn").read_bytes()
    for command, change in (("build", {"score": 0.35}), ("verify", {"class_scores": {"person": 0.4}})):
        config = write_config(directory, "tiny", postprocess=change)
        time_command(f"`{command}` with a new `{next(iter(change))}`", COMMAND, command, config, "--out", out)
    if (out / "passed/tiny-rv1126b/tiny.rknn").read_bytes() != built:
        sys.exit("The .rknn has changed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
