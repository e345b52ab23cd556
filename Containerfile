# An image for `launcher: {type: container}`. The host brings the rest of the kernel with it.
#
#     podman build --tag hermes-kernel --build-arg PACKAGES="pandas matplotlib" - < Containerfile
ARG BASE=python:3.11-slim
FROM ${BASE}

ARG PACKAGES=""
RUN python3 -m pip install --no-cache-dir \
    'ipykernel>=7.4,<7.5' 'ipython>=9.19,<10' 'msgpack>=1.1,<2' ${PACKAGES}

WORKDIR /workspace
