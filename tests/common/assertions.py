"""Assertions on the package's errors."""

from contextlib import contextmanager

import pytest

from converter.common.errors import InputError


@contextmanager
def assert_input_error(code, match=None, **values):
    """Expect an InputError with `code` and at least `values`. `match` separates causes that share a code."""
    with pytest.raises(InputError, match=match) as raised:
        yield raised
    assert raised.value.code == code
    assert {name: raised.value.values.get(name) for name in values} == values
