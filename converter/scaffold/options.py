"""Reading the options of `init` that have a syntax of their own."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_anchors

KeepOption = str | Sequence[str] | Mapping[str, Sequence[str]]


def read_anchor_option(path: Path) -> list[tuple[float, float]]:
    """Read an anchor file, or the Darknet cfg that a Keras model was made from."""
    if path.suffix.lower() != ".cfg":
        return read_anchors(path)
    from converter.frontends.darknet_cfg import read_cfg

    numbers = next(filter(None, (section.get_floats("anchors") for section in read_cfg(path))), [])
    if not numbers or len(numbers) % 2 or min(numbers) <= 0:
        cause = t"{path} holds no width,height pairs as anchors."
        raise InputError(cause, "Give the cfg used in training.", ErrorCode.CONFIG_SYNTAX)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def parse_keep(keep: KeepOption, classes: Collection[str]) -> dict[str, list[str]]:
    """Return the members of each class. A string is `person,bicycle`, or one merge: `vehicle=car,bus`.

    A string that is in `classes` is one name, even if it contains a comma.
    """
    if isinstance(keep, Mapping):
        return {name: [value] if isinstance(value, str) else list(value) for name, value in keep.items()}
    members: dict[str, list[str]] = {}
    for text in [keep] if isinstance(keep, str) else keep:
        merged, equals, rest = ("", "", text) if text in classes else text.rpartition("=")
        names = [rest] if rest in classes else [name.strip() for name in rest.split(",")]
        groups = {merged.strip(): names} if equals else {name: [name] for name in names}
        if "" in (*names, *groups) or {",", "="} & set(merged) or groups.keys() & members.keys():
            raise InputError(
                t"--keep {text!r} has an empty name, a name that is already kept, or more than one merge.",
                "Write --keep person,bicycle to keep classes, and --keep vehicle=car,bus for each merge.",
                ErrorCode.INVALID_OPTION,
            )
        members |= groups
    return members
