"""Each image's thumbnail, with which the gate identifies distinct objects."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from converter.common.concurrency import map_in_threads
from converter.dataset.images import ImageFile, load_image
from converter.metrics.duplicates import create_thumbnail
from converter.pipeline.stage import Stage, StageRunner


def ensure_thumbnails(runner: StageRunner, images: Sequence[ImageFile]) -> list[bytes]:
    """Return the thumbnails in the order of `images`. An image is decoded only on a cache miss."""
    stage = Stage("thumbnails", partial(_create_thumbnail))
    namespace = runner.open_namespace(stage)
    digests = [runner.workspace.hasher.hash_file(image.path) for image in images]
    cached_digests = namespace.list_items()
    paths = {
        digest: image.path
        for digest, image in zip(digests, images, strict=True)
        if digest not in cached_digests
    }
    for digest, jpeg in zip(paths, map_in_threads(stage.function, paths.values()), strict=True):
        namespace.put(jpeg, digest)
    return [namespace.get(digest) or b"" for digest in digests]


def _create_thumbnail(path: Path) -> bytes:
    return create_thumbnail(load_image(path))
