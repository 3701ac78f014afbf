"""The programs that load a `.rknn`, as registered in targets/consumers.py. Imports no NumPy."""

from importlib import import_module

from converter.codegen.consumers.base import Consumer
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.runtime.spec import Detector
from converter.targets import Target
from converter.targets.consumers import CONSUMER_NAMES


def get_consumer(name: str) -> Consumer:
    return import_module(f"{__name__}.{name}").CONSUMER


def check_consumer(consumer: str, target: Target, detector: Detector) -> None:
    """Raise InputError, with the alternatives, if `consumer` cannot load `detector` built for `target`."""
    reasons = {name: get_consumer(name).find_incompatibility(target, detector) for name in CONSUMER_NAMES}
    if reason := reasons[consumer]:
        chip, alternatives = target.name, " or ".join(name for name in reasons if not reasons[name])
        raise InputError(
            t"The consumer {consumer} cannot load this model on the {chip}: {reason}.",
            t"Set `consumer` to {alternatives}.",
            ErrorCode.TARGET_UNSUPPORTED,
        )
