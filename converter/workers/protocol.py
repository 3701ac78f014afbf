"""The wire format between yolo2rknn and a worker: a length, a JSON header, then raw buffers. No pickle.

A message is any JSON value that may also contain NumPy arrays, bytes, paths and dataclasses. A dataclass
arrives as a dict of its fields, and a tuple as a list.
"""

import json
import struct
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Dict, List

_HEADER_LENGTH = struct.Struct("<Q")
_TYPE_KEY = "\0type"


def write_message(stream: BufferedIOBase, message: Any) -> None:
    buffers: List[bytes] = []

    def encode_value(value: Any) -> Dict[str, Any]:
        if isinstance(value, Path):
            return {_TYPE_KEY: "path", "path": str(value)}
        if isinstance(value, bytes):
            buffers.append(value)
            return {_TYPE_KEY: "bytes", "size": len(value)}
        if hasattr(value, "__dataclass_fields__"):
            return vars(value)
        if not hasattr(value, "__array_interface__") or value.dtype.hasobject:
            raise TypeError(f"Cannot send a {type(value).__name__} to or from a worker.")
        buffers.append(value.tobytes())
        return {_TYPE_KEY: "array", "size": value.nbytes, "dtype": value.dtype.str, "shape": value.shape}

    header = json.dumps(message, default=encode_value).encode()
    stream.writelines([_HEADER_LENGTH.pack(len(header)), header, *buffers])
    stream.flush()


def read_message(stream: BufferedIOBase) -> Any:
    """Return the next message. Raise EOFError if the stream ends first."""

    def read_exactly(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def decode_object(fields: Dict[str, Any]) -> Any:
        kind = fields.get(_TYPE_KEY)
        if kind is None:
            return fields
        if kind == "path":
            return Path(fields["path"])
        data = read_exactly(fields["size"])
        if kind == "bytes":
            return data
        import numpy as np

        return np.frombuffer(data, fields["dtype"]).reshape(fields["shape"])

    (length,) = _HEADER_LENGTH.unpack(read_exactly(_HEADER_LENGTH.size))
    return json.loads(read_exactly(length).decode(), object_hook=decode_object)
