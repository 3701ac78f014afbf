"""The frames taken from some videos, as stored beside their files."""

from converter.schemas.record import Record


class SavedFrame(Record):
    """A frame that was saved as an image."""

    file: str
    name: str
    """The video's name and the time in it, such as crossroad.mp4@0:12:34.560"""
    held_out: bool


class FrameSample(Record):
    """The frames in the order of time, and what the user has to be told about their videos."""

    frames: list[SavedFrame]
    notes: list[str]
