# docker build -t yolo2rknn .                          every chip that rknn-toolkit2 serves
# docker build -t yolo2rknn:rv1126 --target rv1126 .   also the original RV1126 and RV1109
#
# x86-64 only. docs/docker-and-ci.md has the rest.

ARG BASE_IMAGE=docker.io/library/debian:bookworm-20250520-slim
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2.3.2

FROM ${MICROMAMBA_IMAGE} AS micromamba


FROM ${BASE_IMAGE} AS builder
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-pip
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore


# Python and a CPU-only torch come from conda-forge. PyPI's torch would bring 3 GB of CUDA libraries.
FROM builder AS dependencies
COPY requirements.lock /src/
COPY scripts/install_conda.sh /src/scripts/
COPY converter/workers/conda_installer.py /src/converter/workers/
COPY docker/runtime.*.lock /src/docker/
RUN /src/scripts/install_conda.sh python3 /src/docker/runtime.conda.lock /opt/env \
    && /opt/env/bin/pip install --quiet --no-deps --requirement /src/docker/runtime.pip.lock \
    && rm -rf /opt/env/include /opt/env/lib/python3.14/site-packages/tensorflow/include


# yolo2rknn looks for built-in environments below share/yolo2rknn of its own prefix. The two releases of the
# toolkit differ in one package, so their other files are stored once. Symbol tables are 500 MB.
FROM dependencies AS application
RUN apt-get install --yes --no-install-recommends binutils
COPY . /src
RUN /opt/env/bin/pip install --quiet --no-deps /src \
    && export YOLO2RKNN_CACHE=/opt/env/share/yolo2rknn \
    && /opt/env/bin/yolo2rknn setup --toolkit-version 2.5.0 \
    && /opt/env/bin/yolo2rknn setup --toolkit-version 2.3.2 \
    && for prefix in /opt/env "$YOLO2RKNN_CACHE"/environments/*/; do \
        (cd "$prefix" && strip bin/python3.?? lib/libpython3.*.so.1.0 lib/libtorch_cpu.so \
            && rm -rf include lib/python3.??/site-packages/onnx/backend/test \
            && find lib/python3.??/site-packages/scipy -type d -name tests -prune -exec rm -r {} +) || exit; \
    done \
    && strip /opt/env/lib/python3.14/site-packages/tensorflow/libtensorflow_*.so.2 \
    && hardlink --quiet --ignore-time "$YOLO2RKNN_CACHE"


FROM ${BASE_IMAGE} AS runtime
RUN install --directory --mode 1777 /work
# Any user id may run this: the home is one that all can write to, and USER stands in for a passwd entry.
ENV PATH=/opt/env/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp USER=yolo2rknn LANG=C.UTF-8
WORKDIR /work
USER 1000:1000
ENTRYPOINT ["yolo2rknn"]
CMD ["--help"]
COPY --from=application /opt/env /opt/env


FROM builder AS toolkit1-dependencies
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
ENV MAMBA_ROOT_PREFIX=/tmp/mamba
RUN apt-get install --yes --no-install-recommends gcc libc6-dev \
    && micromamba create --yes --quiet --prefix /opt/toolkit1 --override-channels --channel conda-forge \
        python=3.8 pytorch-cpu=1.9.1 'torchvision=0.10.1=*cpu' numpy=1.19.5 pip \
    && rm -rf /tmp/mamba
COPY docker/toolkit1.lock /tmp/
RUN /opt/toolkit1/bin/pip install --no-deps --requirement /tmp/toolkit1.lock \
    && rm -rf /opt/toolkit1/include /opt/toolkit1/lib/python3.8/site-packages/tensorflow/include


# The wheel in docker/wheels/ if there is one, else the one in Rockchip's release. MD5 is what Rockchip publishes.
FROM toolkit1-dependencies AS toolkit1-wheel
COPY docker/ /tmp/docker/
RUN /opt/toolkit1/bin/python /tmp/docker/get_wheel.py \
        /tmp/docker/wheels/rknn_toolkit-1.7.3-cp38-cp38-linux_x86_64.whl 8e5c63a241b809b78ca65d226344d0eb \
        https://github.com/rockchip-linux/rknn-toolkit/releases/download/v1.7.3/rknn-toolkit-v1.7.3-packages.tar.gz \
    && /opt/toolkit1/bin/pip install --no-deps --root /install /tmp/docker/wheels/rknn_toolkit-1.7.3-cp38-*.whl


# The toolkit runs make and gcc to precompile a model.
FROM runtime AS rv1126-without-wheel
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev make && rm -rf /var/lib/apt/lists/*
USER 1000:1000
COPY --from=toolkit1-dependencies /opt/toolkit1 /opt/toolkit1
ENV YOLO2RKNN_TOOLKIT1_PYTHON=/opt/toolkit1/bin/python


FROM rv1126-without-wheel AS rv1126
COPY --from=toolkit1-wheel /install/opt/toolkit1 /opt/toolkit1
COPY docker/try_toolkit1.py /opt/toolkit1/
RUN /opt/toolkit1/bin/python /opt/toolkit1/try_toolkit1.py


# Last, so that it is the default.
FROM runtime AS main
