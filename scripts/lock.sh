#!/bin/bash
# Renews every lock file. Needs uv. Arguments go to uv: without --upgrade, it keeps the versions that it can.
set -euo pipefail
cd "$(dirname "$0")/.."
options=("$@")
locks=converter/environments/locks

# lock_pip PYTHON OUTPUT EXCLUDED ADDED [UV ARGUMENT...]. The installers pass --no-deps, so that exclusions hold.
lock_pip() {
    tr ' ' '\n' <<< "$4" | uv pip compile - --quiet --no-header --no-annotate --python-version "$1" \
        --python-platform x86_64-manylinux_2_28 --output-file "$2" --excludes <(tr ' ' '\n' <<< "$3") \
        "${options[@]}" "${@:5}"
}
lock_conda() { .venv/bin/python scripts/lock_conda.py "${@:2}" > "$1"; }

# tensorflow-cpu replaces tensorflow, which tf-keras requires by name. The others are never loaded.
unused='tensorflow libclang triton openvino-telemetry'
extras=(pyproject.toml --extra openvino --extra dask)
lock_pip 3.14 requirements.lock "$unused" tensorflow-cpu "${extras[@]}"
lock_pip 3.14 requirements-dev.lock "$unused" tensorflow-cpu pyproject.toml --all-extras --constraint requirements.lock
lock_conda scripts/python.conda.lock 'python 3.14.* *_cp314' pip

# PyPI's torch brings the CUDA libraries, so the image and the toolkit take torch from conda-forge.
lock_conda docker/runtime.conda.lock 'python 3.14.* *_cp314' pip pytorch-cpu 'libblas * *openblas'
lock_pip 3.14 docker/runtime.pip.lock "$unused torch" tensorflow-cpu "${extras[@]}" --constraint requirements.lock

# conda-forge's torch 2.4.0 calls itself 2.4.0.post101, which the toolkit refuses. The toolkit imports
# pkg_resources without declaring it. Its opencv-python needs libGL, and only OpenCV 4 reads Darknet files.
lock_conda $locks/toolkit2.conda.lock 'python 3.12.*' pip 'setuptools <81' 'pytorch-cpu 2.3.*' 'numpy ==1.26.4' \
    'libblas * *openblas'
for version in 2.5.0 2.3.2; do
    lock_pip 3.12 "$locks/toolkit2-$version.pip.lock" 'torch opencv-python' \
        "rknn-toolkit2==$version onnx<=1.18 opencv-python-headless<5"
done
