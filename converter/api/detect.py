"""A model's detections on images, videos and arrays, as data and as drawings."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from converter.api.open_simulator import open_engine
from converter.backends.registry import find_engine, list_detection_engines
from converter.common.concurrency import count_usable_cores, map_in_threads
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.progress import track_progress
from converter.dataset.images import ImageFile, find_media
from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.convert import ensure_converted
from converter.schemas.detected import Box, Detected, DetectedFrame, DetectedList, DetectedVideo
from converter.storage.layout import DRAWINGS
from converter.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    import numpy as np

    from converter.dataset.video import Frame, Video
    from converter.runtime.detections import Detections
    from converter.runtime.session import Session

log = logging.getLogger(__name__)

type ImageLike = "Path | str | np.ndarray"
type _Input = "ImageFile | Video | np.ndarray"

_FRAMES_PER_SIMULATOR = 100
"""Starting another simulator takes about as long as running this many frames."""


def detect(
    config: ConfigLike,
    images: ImageLike | Iterable[ImageLike],
    out: Path | str | None = None,
    engine: str = "float",
    target: str | None = None,
) -> DetectedList:
    """Run the model on images, videos, directories of them, or arrays, and return one result for each.

    Images and videos are drawn into OUT/detect. An array is height x width x 3 uint8 in RGB order, whatever
    order the model takes, or height x width grey. `engine` is "float", or for the quantized model of
    `target` (by default the config's first) "simulator" or "emulator".
    """
    from converter.dataset.video import Video
    from converter.runtime.session import Session

    engine_spec = find_engine(engine, list_detection_engines())
    with open_build_context(config, out) as context:
        if not (inputs := list(_expand_inputs(images))):
            raise InputError(
                "No image was given.", "Name an image, a video, or a directory of them.", ErrorCode.NO_IMAGES
            )
        image_files = [item for item in inputs if isinstance(item, ImageFile)]
        with_bit_depth = iter(context.images.apply_bit_depth(image_files))
        inputs = [next(with_bit_depth) if isinstance(item, ImageFile) else item for item in inputs]
        context.images.check_readable(image_files)
        drawings = context.workspace.get_directory(DRAWINGS)
        names = _choose_drawing_names(drawings, inputs)
        frame_count = sum(len(item) if isinstance(item, Video) else 1 for item in inputs)
        max_workers = 1 + frame_count // _FRAMES_PER_SIMULATOR if engine_spec.needs_toolkit else frame_count
        worker_count = min(count_usable_cores(), max_workers)
        with (
            open_engine(context, engine_spec, target, count_usable_cores() // worker_count) as run_model,
            context.workspace.create_staging_directory() as staged,
        ):
            session = Session(ensure_converted(context).detector, run_model)
            annotator = _Annotator(session, worker_count, staged, drawings.path)
            pairs = list(zip(inputs, names, strict=True))
            image_pairs = [(item, name) for item, name in pairs if not isinstance(item, Video)]
            image_results = iter(
                list(map_in_threads(lambda pair: annotator.detect_image(*pair), image_pairs, worker_count))
            )
            results = DetectedList(
                annotator.detect_video(item, name) if isinstance(item, Video) else next(image_results)
                for item, name in pairs
            )
            drawings.publish_files(staged)
        return results


def _expand_inputs(images: ImageLike | Iterable[ImageLike]) -> Iterator[_Input]:
    import numpy as np

    from converter.dataset.video import scan_video

    is_batch = isinstance(images, np.ndarray) and images.ndim == 4
    is_collection = is_batch or not isinstance(images, str | np.ndarray)
    for image in images if is_collection and isinstance(images, Iterable) else [images]:
        if isinstance(image, str | os.PathLike):
            image_files, videos = find_media(Path(image), "image")
            yield from image_files
            yield from map(scan_video, videos)
        else:
            yield _convert_to_rgb(image)


def _convert_to_rgb(array: object) -> np.ndarray:
    import numpy as np

    if not isinstance(array, np.ndarray):
        description = f"a {type(array).__name__}"
    elif (
        array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)) or not array.size
    ):
        description = f"an array of {array.dtype} with the shape {array.shape}"
    else:
        return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(array), (*array.shape[:2], 3)))
    raise InputError(
        t"detect was given {description}.",
        "Give a path, or a NumPy array of uint8: height x width x 3 in RGB order, or height x width grey.",
        ErrorCode.IMAGE_UNREADABLE,
    )


def _choose_drawing_names(drawings: OutputDirectory, inputs: list[_Input]) -> list[str]:
    """Return a unique file name for each input, which replaces no input and no user's file."""
    import numpy as np

    directory = drawings.path
    used_names = {path.name for path in directory.glob("*")} - drawings.list_intact_files().keys()
    paths = [None if isinstance(item, np.ndarray) else item.path for item in inputs]
    used_names |= {path.name for path in paths if path and path.resolve().parent == directory.resolve()}
    names = []
    for item, path in zip(inputs, paths, strict=True):
        if path is None:
            names.append("")
            continue
        suffix = ".jpg" if isinstance(item, ImageFile) else ".mp4"
        candidates = (f"{path.stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        names.append(next(name for name in candidates if name not in used_names))
        used_names.add(names[-1])
    return names


@dataclass(frozen=True)
class _Annotator:
    """Detects and draws. Drawings are written to `staged`, to be published in `directory`."""

    session: Session
    worker_count: int
    staged: Path
    directory: Path

    def detect_image(self, item: ImageFile | np.ndarray, name: str) -> Detected:
        from converter.dataset.images import load_image
        from converter.reporting.drawing import draw_detections

        if not isinstance(item, ImageFile):
            return Detected(
                image=None, drawing=None, detections=self._convert_boxes(self.session.detect(item))
            )
        detections = self.session.detect(rgb := load_image(item.path))
        draw_detections(rgb, detections, self.session.detector.classes).save(self.staged / name, quality=90)
        return Detected(
            image=Path(item.path), drawing=self.directory / name, detections=self._convert_boxes(detections)
        )

    def detect_video(self, video: Video, name: str) -> DetectedVideo:
        import numpy as np

        from converter.dataset.video import decode_all_frames, open_video_writer
        from converter.reporting.drawing import draw_detections

        def detect_frame(frame: Frame) -> tuple[DetectedFrame, np.ndarray, float]:
            detections = self.session.detect(rgb := frame.to_rgb())
            result = DetectedFrame(
                frame=frame.index,
                seconds=round(frame.seconds, 3),
                detections=self._convert_boxes(detections),
            )
            return (
                result,
                np.asarray(draw_detections(rgb, detections, self.session.detector.classes)),
                frame.seconds,
            )

        for note in video.notes:
            log.warning("%s", note)
        frames = []
        with open_video_writer(self.staged / name, video.rate) as write_frame:
            results = map_in_threads(detect_frame, decode_all_frames(video), self.worker_count)
            for result, drawing, seconds in track_progress(results, "Detecting", len(video)):
                write_frame(drawing, seconds)
                frames.append(result)
            if not frames:
                raise InputError(
                    t"No frame of the video {video.path} can be decoded.",
                    "Replace or remove it.",
                    ErrorCode.IMAGE_UNREADABLE,
                )
        return DetectedVideo(
            image=video.path, drawing=self.directory / name, cut_off=video.cut_off, frames=frames
        )

    def _convert_boxes(self, detections: Detections) -> list[Box]:
        return [
            Box(
                class_name=self.session.detector.classes[class_id],
                class_id=class_id,
                score=round(score, 4),
                xyxy=[round(value, 2) for value in xyxy],
            )
            for xyxy, score, class_id in zip(
                detections.xyxy.tolist(),
                detections.scores.tolist(),
                detections.class_ids.tolist(),
                strict=True,
            )
        ]
