"""Solves conda-forge packages, and prints them in the format of converter/workers/conda_installer.py.

Usage: lock_conda.py SPEC...
"""

import asyncio
import sys

from rattler import BuildString, GenericVirtualPackage, PackageName, Version, solve

# The oldest system that the PyPI wheels support, whatever this machine has.
_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


async def print_lock(specs: list[str]) -> None:
    system = [
        GenericVirtualPackage(PackageName(name), Version(v), BuildString("0")) for name, v in _SYSTEM.items()
    ]
    records = await solve(["conda-forge"], specs, platforms=["linux-64", "noarch"], virtual_packages=system)
    for record in sorted(records, key=lambda record: record.file_name):
        print(f"{record.subdir}/{record.file_name} {record.sha256.hex()}", flush=True)


if __name__ == "__main__":
    asyncio.run(print_lock(sys.argv[1:]))
