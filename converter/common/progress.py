"""Progress as log records, which the CLI renders as bars on a terminal and as plain lines elsewhere."""

import logging
from collections.abc import Iterable, Iterator

log = logging.getLogger(__name__)


def track_progress[T](items: Iterable[T], caption: str, total: int) -> Iterator[T]:
    """Yield `items`, and log each with `progress=(caption, count, total)`: quarters at INFO, else DEBUG."""
    count = 0
    for count, item in enumerate(items, start=1):
        yield item
        level = logging.INFO if 4 * count // total > 4 * (count - 1) // total else logging.DEBUG
        log.log(level, "%s: %d/%d", caption, count, total, extra={"progress": (caption, count, total)})
    if 0 < count < total:  # Complete the bar even if `items` ended early, as with a corrupt video.
        log.debug("%s: %d/%d", caption, count, total, extra={"progress": (caption, total, total)})
