"""A config's images and video frames: which calibrate, and which verify."""

import logging
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from converter.common.error_codes import ErrorCode
from converter.common.errors import CheckError, InputError
from converter.config import Config
from converter.dataset.images import ImageFile, find_media, get_relative_names
from converter.pipeline.bit_depth import apply_shared_bit_depth
from converter.pipeline.stage import Stage, StageRunner
from converter.schemas.frames import FrameSample

log = logging.getLogger(__name__)

_MAX_HELD_OUT_COUNT = 500
_SAMPLE_FILE = "frames.json"
_FRAME_STAGES = ("calibration frames", "shared frames", "verification frames")


class _Media(NamedTuple):
    images: list[ImageFile]
    videos: dict[str, Path]
    """By digest, so that copies count once."""


class _Split(NamedTuple):
    retained: list[ImageFile]
    held_out: list[ImageFile]


class ImageSets:
    """Each set is found and checked once. Video frames are saved in the cache, and then count as images."""

    def __init__(self, config: Config, runner: StageRunner) -> None:
        self._calibration_source, self._verification_source = config.calibration.images, config.verify.images
        self._has_labels = config.verify.labels is not None
        self._runner, self._hash_file = runner, runner.workspace.hasher.hash_file
        self._readable_images: set[ImageFile] = set()
        self._used_frame_stages: set[str] = set()
        self.notes: list[str] = []
        """Warnings about the videos read so far, such as that one is truncated."""

    @cached_property
    def calibration(self) -> list[ImageFile]:
        """The images and frames that quantization may use."""
        digests = self._calibration_media.videos.keys() - self._verification_videos
        frames = self._extract_frames("calibration frames", self._calibration_media, digests).retained
        if images := self._image_split.retained + frames + self._shared_frames.retained:
            return images
        raise InputError(
            "calibration.images has no usable frame.", "Give other videos or images.", ErrorCode.NO_IMAGES
        )

    @cached_property
    def all_verification(self) -> list[ImageFile]:
        """The candidates for verification, which are the images that the labels describe."""
        calibration_frames = [] if self._verification_source else self._shared_frames.retained
        return self._verification_media.images + self._verification_frames + calibration_frames

    @cached_property
    def verification(self) -> list[ImageFile]:
        """The candidates that are not calibration images."""
        if self._verification_source:
            excluded = {self._hash_file(image.path) for image in self.calibration}
            images = [image for image in self.all_verification if self._hash_file(image.path) not in excluded]
            reason = f"all {len(self.all_verification)} verification images are also calibration images"
        else:
            images = self._image_split.held_out + self._verification_frames
            reason = "there are too few calibration images to hold any out"
        if images:
            return images
        remedy = (
            "Name 50 or more other images in verify.images, or omit that key and give more to "
            "calibration.images, a third of which are then held out."
        )
        if self._verification_videos:
            reason = "the video has no frames to verify on that differ from those for calibration"
            remedy = "Give a longer recording, in which objects enter and leave."
        raise CheckError(t"There is too little evidence: {reason}.", remedy, ErrorCode.INSUFFICIENT_EVIDENCE)

    def apply_bit_depth(self, images: list[ImageFile]) -> list[ImageFile]:
        sources = filter(None, (self._calibration_source, self._verification_source))
        return apply_shared_bit_depth(images, sources, self._runner)

    def prune_image_cache(self) -> None:
        """Delete the cached frames, thumbnails and detections of media that the config no longer names."""
        images = self.all_verification + (self.calibration if self._calibration_source else [])
        cache = self._runner.workspace.cache
        cache.prune_items({self._hash_file(image.path) for image in images})
        for name in set(_FRAME_STAGES) - self._used_frame_stages:
            cache.delete_namespace(name)

    def check_readable(self, images: list[ImageFile]) -> None:
        """Raise InputError for a corrupt image now, not in the middle of a slow stage."""
        if unchecked_images := [image for image in images if image not in self._readable_images]:
            from converter.dataset.diversity import check_readable

            check_readable(unchecked_images)
            self._readable_images.update(unchecked_images)

    @cached_property
    def _calibration_media(self) -> _Media:
        if self._calibration_source is None:
            raise InputError(
                "The config names no calibration images.",
                "Add a video from the camera, or about 100 images like those that it will see: "
                "calibration: {images: DIRECTORY}",
                ErrorCode.NO_IMAGES,
            )
        return self._find_media(self._calibration_source, "calibration.images")

    @cached_property
    def _verification_media(self) -> _Media:
        source = self._verification_source
        return self._find_media(source, "verify.images") if source else self._calibration_media

    @cached_property
    def _verification_videos(self) -> set[str]:
        """Their digests. Labels describe only images, so with labels no video verifies."""
        images, videos = self._verification_media
        if not (self._has_labels and videos):
            return set(videos)
        if not images:
            raise InputError(
                "verify.labels is set, but there is only video to verify on, and labels describe images.",
                "Name the labelled images in verify.images, or omit verify.labels.",
                ErrorCode.LABELS_MISMATCH,
            )
        self._add_notes(["Videos take no part in verification, since the labels describe only the images."])
        return set()

    @cached_property
    def _image_split(self) -> _Split:
        """The calibration images, split by digest, so that renaming or copying one changes nothing."""
        images_by_digest = {self._hash_file(image.path): image for image in self._calibration_media.images}
        images = [images_by_digest[digest] for digest in sorted(images_by_digest)]
        count = 0 if self._verification_source else min(len(images) // 3, _MAX_HELD_OUT_COUNT)
        return _Split(images[count:], sorted(images[:count], key=lambda image: image.name))

    @cached_property
    def _shared_videos(self) -> set[str]:
        """The digests of the videos that both calibrate and verify."""
        if self._calibration_source is None:
            return set()
        return self._verification_videos.intersection(self._calibration_media.videos)

    @cached_property
    def _shared_frames(self) -> _Split:
        return self._extract_frames("shared frames", self._verification_media, self._shared_videos, True)

    @cached_property
    def _verification_frames(self) -> list[ImageFile]:
        digests = self._verification_videos - self._shared_videos
        frames = self._extract_frames("verification frames", self._verification_media, digests).retained
        return self._shared_frames.held_out + frames

    def _extract_frames(self, name: str, media: _Media, digests: set[str], hold_out: bool = False) -> _Split:
        """Return the frames of the videos with `digests`. `name` is one of _FRAME_STAGES."""
        split = _Split([], [])
        if not (paths := [path for digest, path in media.videos.items() if digest in digests]):
            return split
        self._used_frame_stages.add(name)
        is_required = not media.images and len(paths) == len(media.videos)
        videos = dict(zip(get_relative_names([path.absolute() for path in paths]), paths, strict=True))
        directory = self._runner.ensure_directory(
            Stage(name, partial(_write_frames, videos, hold_out, is_required))
        )
        sample = FrameSample.model_validate_json((directory / _SAMPLE_FILE).read_bytes())
        self._add_notes(sample.notes)
        for frame in sample.frames:
            (split.held_out if frame.held_out else split.retained).append(
                ImageFile(directory / frame.file, frame.name)
            )
        return split

    def _add_notes(self, notes: list[str]) -> None:
        for note in notes:
            log.warning("%s", note)
        self.notes += notes

    def _find_media(self, source: Path, config_key: str) -> _Media:
        """Omit generated drawings and self-test frames, in case the output directory is below `source`."""
        images, videos = find_media(source, config_key)
        is_generated = self._runner.workspace.is_generated_image
        user_images = [image for image in images if not is_generated(image.path)]
        user_videos = [video for video in videos if not is_generated(video)]
        if user_images or user_videos:
            images, videos = user_images, user_videos
        return _Media(self.apply_bit_depth(images), {self._hash_file(video): video for video in videos})


def _write_frames(videos: dict[str, Path], hold_out: bool, is_required: bool, directory: Path) -> None:
    """`videos` is keyed by the names that prefix the frames' names."""
    from converter.dataset.frames import sample_frames

    sample_frames(list(videos.values()), directory, hold_out, is_required).write_json(
        directory / _SAMPLE_FILE
    )
