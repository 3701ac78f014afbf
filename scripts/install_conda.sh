#!/bin/bash
# Installs a lock file of conda-forge packages, with no conda. PYTHON is any release from 3.10 that has pip.
#
# Usage: install_conda.sh PYTHON LOCK PREFIX
set -euo pipefail
root=$(dirname "$0")/..
tools=$(mktemp --directory)
trap 'rm -rf "$tools"' EXIT

PIP_REQUIRE_VIRTUALENV=false "$1" -m pip install --quiet --target "$tools" \
    --constraint "$root/requirements.lock" py-rattler ruamel.yaml
PYTHONPATH=$tools "$1" "$root/converter/workers/conda_installer.py" "$2" "$3" "$3" > /dev/null
