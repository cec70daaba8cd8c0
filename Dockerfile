# Dragonet in a container, as for macOS. docs/installing.md has the commands. This image has never been built.
FROM mambaorg/micromamba:2 AS wheel
USER root
WORKDIR /source
COPY . .
RUN tools/release/build-wheel 3.11

FROM python:3.11-slim-bookworm
# `--device` reaches a phone through adb, and a board through ssh. One of Qualcomm's libraries needs libatomic.
RUN apt-get update && apt-get install --yes --no-install-recommends adb openssh-client libatomic1 \
    && rm -rf /var/lib/apt/lists/*
# PyTorch's default build would add gigabytes for CUDA.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch torchvision
RUN --mount=from=wheel,source=/source/wheelhouse,target=/wheelhouse pip install --no-cache-dir /wheelhouse/*.whl
WORKDIR /work
CMD ["bash"]
