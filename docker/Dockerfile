# The worker image. From the repository's root: docker build --file docker/Dockerfile --tag mansu-worker .
# torch's Linux wheel brings the CUDA libraries, and the NVIDIA container toolkit adds the host's driver,
# which must be release 580 or later.
FROM python:3.11-slim

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false

# Triton compiles its launchers with a C compiler, if torch or bitsandbytes calls it.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

# A layer of its own, which a change to mansu leaves cached.
COPY constraints.txt /src/
RUN pip install --no-cache-dir --constraint /src/constraints.txt torch

COPY pyproject.toml README.md LICENSE /src/
COPY flows /src/flows
COPY tasks /src/tasks
COPY mansu_core /src/mansu_core
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[harness]' \
    && python -c "import torch; assert torch.version.cuda" \
    && useradd --create-home --uid 10001 mansu

USER 10001
WORKDIR /home/mansu
CMD ["prefect", "worker", "start", "--pool", "mansu", "--limit", "1"]
