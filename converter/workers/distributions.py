"""Lists the packages of an interpreter without importing them."""

import re
from typing import Dict


def list_versions() -> Dict[str, str]:
    """Return the version of each installed distribution, by normalized name."""
    try:
        from importlib.metadata import distributions

        installed = [(package.metadata["Name"], package.version) for package in distributions()]
    except ImportError:  # Python 3.6 and 3.7
        import pkg_resources

        installed = [(package.project_name, package.version) for package in pkg_resources.working_set]
    # The first on sys.path is the one that is imported.
    return {re.sub(r"[-_.]+", "-", name).lower(): version for name, version in reversed(installed) if name}
