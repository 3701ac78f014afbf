"""Creating the worker environments ahead of their first use."""

from converter.common.errors import translate_system_errors
from converter.environments.toolkits import find_toolkit2


def setup(toolkit_version: str | None = None) -> dict[str, dict[str, str]]:
    """Create rknn-toolkit2's environment unless it exists, and return its interpreter and version."""
    with translate_system_errors():
        toolkit = find_toolkit2(toolkit_version)
        return {"toolkit2": {"python": toolkit.ensure_command()[0], "version": toolkit.version}}
