#!/bin/bash
# Builds the images with buildah and works in them. Needs no container engine and no image registry:
# both base images are made here, from debootstrap and from the micromamba on PATH. Run it as root.
#
# Usage: docker/check-image.sh [STEP...]    steps: bases build demo model rv1126 (default: all)
#
# DATA names the folder of real models and photos (default: ../shared/data).
set -euo pipefail
cd "$(dirname "$0")/.."

DATA=$(realpath -m "${DATA:-../shared/data}")
IMAGE=localhost/yolo2rknn
MAX_MEGABYTES=4000
SOME_USER=4242:4242 # In no passwd file

scratch=$(mktemp -d)
containers=()
trap 'rm -rf "$scratch"; for name in "${containers[@]}"; do buildah rm "$name" > /dev/null; done' EXIT
install --directory --owner "${SOME_USER%:*}" "$scratch/work"

start() {
    container=$(buildah from --pull-never "$1")
    containers+=("$container")
}

# In the container last started: as a stranger, with no network. `buildah run` ignores the entry point.
inside() {
    unshare --net buildah run --isolation chroot --user "$SOME_USER" \
        --volume "$scratch/work:/work" "${mounts[@]}" "$container" -- "$@"
}
mounts=()

# This machine's certificates are mounted, so that a proxy works and no layer keeps them.
build_stage() {
    cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$scratch/ca.crt"
    printf '[global]\ncert = /run/ca.crt\ntimeout = 180\n' > "$scratch/pip.conf"
    printf 'ssl_verify: /run/ca.crt\n' > "$scratch/condarc"
    buildah build --isolation chroot --pull-never --layers \
        --build-arg BASE_IMAGE="$IMAGE-debian" --build-arg MICROMAMBA_IMAGE="$IMAGE-micromamba" \
        --volume "$scratch/ca.crt:/run/ca.crt:ro" --volume "$scratch/pip.conf:/etc/pip.conf:ro" \
        --volume "$scratch/condarc:/root/.condarc:ro" "$@" .
}

bases() {
    if ! buildah inspect --type image "$IMAGE-debian" &> /dev/null; then
        debootstrap --variant=minbase bookworm "$scratch/debian"
        rm "$scratch"/debian/var/cache/apt/archives/*.deb
        start scratch
        buildah add --quiet "$container" "$scratch/debian" /
        buildah commit --quiet "$container" "$IMAGE-debian"
    fi
    if ! buildah inspect --type image "$IMAGE-micromamba" &> /dev/null; then
        start scratch
        buildah copy --quiet "$container" "$(command -v micromamba)" /bin/micromamba
        buildah commit --quiet "$container" "$IMAGE-micromamba"
    fi
}

build() {
    build_stage --tag "$IMAGE"
    setup=$(buildah inspect --type image --format '{{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}' "$IMAGE")
    test "$setup" = '1000:1000 [yolo2rknn]'
    start "$IMAGE"
    root=$(buildah mount "$container")
    megabytes=$(du --summarize --apparent-size --block-size=MB "$root" | cut -dM -f1)
    echo "The main image holds $megabytes MB."
    test "$megabytes" -le "$MAX_MEGABYTES"
    if find "$root" -regextype egrep -regex '.*/lib(cuda|cublas|cudnn|nccl|torch_cuda)[^/]*\.so[^/]*' | grep .; then
        echo "The image holds CUDA libraries." >&2
        exit 1
    fi
}

demo() {
    start "$IMAGE"
    inside yolo2rknn demo --out demo
    test "$(stat --format %u "$scratch"/work/demo/*/*.rknn)" = "${SOME_USER%:*}"
    inside yolo2rknn setup --toolkit-version 2.3.2
}

model() {
    start "$IMAGE"
    mounts=(--volume "$DATA:/data:ro")
    cat > "$scratch/work/fastest.yaml" <<'CONFIG'
name: fastest
model: /data/models/yolo-fastest-checkpoint/fastest_coco_relu6.h5
targets: [rv1126b]
input: {width: 320, height: 320}
anchors: [[12, 18], [37, 49], [52, 132], [115, 73], [119, 199], [242, 238]]
masks: [[3, 4, 5], [0, 1, 2]]
classes: /data/coco/coco.names
calibration: {images: /data/coco/calibration}
verify: {images: /data/coco/val, labels: /data/coco/val.json}
CONFIG
    for command in convert quantize verify; do
        inside yolo2rknn "$command" fastest.yaml
    done
    inside yolo2rknn-ci fastest.yaml rv1126b --out artifacts/fastest --results results
    (cd "$scratch/work/results/ship/fastest-rv1126b" && sha256sum --check SHA256SUMS)
}

# All but Rockchip's wheel, unless that is in docker/wheels/.
rv1126() {
    stage=rv1126-without-wheel
    if compgen -G 'docker/wheels/*.whl' > /dev/null; then stage=rv1126; fi
    build_stage --target "$stage" --tag "$IMAGE:$stage"
    start "$IMAGE:$stage"
    # shellcheck disable=SC2016 # The container's shell expands it.
    inside sh -c '"$YOLO2RKNN_TOOLKIT1_PYTHON" -c "
import cv2, dill, flask, h5py, lmdb, networkx, onnx, PIL, psutil, ruamel.yaml, sklearn, tensorflow, torch, torchvision
print(tensorflow.__version__, torch.__version__, onnx.__version__)"'
    inside gcc --version > /dev/null
    inside make --version > /dev/null
    inside yolo2rknn --help > /dev/null
}

if [ $# -eq 0 ]; then set -- bases build demo model rv1126; fi
for step; do
    echo "== $step"
    case $step in
        bases | build | demo | model | rv1126) "$step" ;;
        *) echo "Unknown step: $step" >&2 && exit 2 ;;
    esac
done
echo "Passed: $*"
