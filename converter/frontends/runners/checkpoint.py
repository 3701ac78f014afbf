"""A Keras model's TensorFlow checkpoint, rewritten as a weights-only .h5 with its layers in order."""

import re
from pathlib import Path
from typing import Any

import h5py  # noqa: TID251
import tensorflow as tf  # noqa: TID251
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph  # noqa: TID251

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.errors import create_corrupt_model_error
from converter.frontends.keras.archive import IN_MODEL_ORDER, make_natural_sort_key

_ROLES = "depthwise_kernel|pointwise_kernel|kernel|bias|alpha|gamma|beta|moving_mean|moving_variance"
_LAYER = "layer_with_weights-|_operations/"
_KEY = re.compile(rf"(.*(?:{_LAYER})\d+)/_?({_ROLES})/\.ATTRIBUTES/VARIABLE_VALUE")


def run(index: Path) -> Path:
    try:
        reader = tf.train.load_checkpoint(str(index.with_suffix("")))
        layers: dict[str, dict[str, str]] = {}
        for key in sorted(reader.get_variable_to_shape_map(), key=make_natural_sort_key):
            if match := _KEY.fullmatch(key):
                layers.setdefault(match[1], {})[match[2]] = key
        if not layers:
            raise InputError(
                t"The checkpoint {index} was not saved from a Keras model, so it does not order its layers.",
                "Freeze the graph to a .pb, or export a SavedModel, and give that.",
                ErrorCode.MODEL_FORMAT,
            )
        objects = TrackableObjectGraph.FromString(reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")).nodes
        names = {item.checkpoint_key: item.full_name for node in objects for item in node.attributes}
        # A group for each top-level layer, as Keras writes them: a nested model's layers share one.
        groups: dict[str, dict[str, str]] = {}
        for number, (path, keys) in enumerate(layers.items()):
            members = groups.setdefault(re.split(rf"(?<=\d)/(?={_LAYER})", path)[0], {})
            for role in sorted(keys, key=_ROLES.split("|").index):
                name = names.get(keys[role], "").rpartition("/")[0] or "unnamed"
                members[f"{number}/{name}/{role}"] = keys[role]
        weightless = max(_count_top_level_layers(objects) - len(groups), 0)
        with h5py.File("weights.h5", "w") as file:
            file.attrs[IN_MODEL_ORDER] = True
            file.attrs["layer_names"] = stored = [f"stored_{n}" for n in range(len(groups) + weightless)]
            for name, members in zip(stored, [*groups.values(), *[{}] * weightless], strict=True):
                group = file.create_group(name)
                group.attrs["weight_names"] = list(members)
                for member, key in members.items():
                    group[member] = reader.get_tensor(key)
    except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
        raise create_corrupt_model_error(index, "TensorFlow checkpoint", error) from error
    return Path("weights.h5").absolute()


def _count_top_level_layers(objects: Any) -> int:
    """Return the layer count of the outermost model. Objects are numbered breadth-first."""
    counts = (sum(child.local_name.startswith("layer-") for child in node.children) for node in objects)
    return next(filter(None, counts), 0)
