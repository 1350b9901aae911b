# From the repository's root: docker build -f deploy/Dockerfile --target light|cpu|gpu .
#   light  every service but the scorer; no torch
#   cpu    the scorer with lm-evaluation-harness, and Jobs and predictors without a GPU
#   gpu    Jobs and predictors, on vLLM's image

ARG PYTHON_IMAGE=python:3.12-slim-bookworm
ARG VLLM_IMAGE=vllm/vllm-openai:v0.35.0

FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /src
COPY pyproject.toml README.md LICENSE constraints.txt ./
COPY libs libs
COPY services services
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist . && cp constraints.txt /dist

FROM ${PYTHON_IMAGE} AS base
ENV PATH=/opt/seatrial/bin:$PATH PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1
# A new volume takes its owner from the folder that it is mounted on.
RUN python -m venv /opt/seatrial \
    && useradd --uid 10001 --user-group --create-home seatrial \
    && install -d -o seatrial -g seatrial -m 700 /home/seatrial/.seatrial /home/seatrial/.seatrial/secrets \
        /credentials/garage /credentials/gateway /credentials/nats /credentials/s3
CMD ["seatrial", "--help"]

FROM base AS light
COPY --from=wheel /dist /dist
RUN pip install --no-cache-dir --constraint /dist/constraints.txt "$(echo /dist/*.whl)[kubernetes,s3,hub,deployment-manager,gateway,recorder]"
USER 10001:10001

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --from=wheel /dist /dist
RUN pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" "torch==$(sed -n 's/^torch==//p' /dist/constraints.txt)" \
    && pip install --no-cache-dir --constraint /dist/constraints.txt "$(echo /dist/*.whl)[kubernetes,log,models,harness,predictor]"
USER 10001:10001

FROM ${VLLM_IMAGE} AS gpu
ENV PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1 VLLM_NO_USAGE_STATS=1
# vLLM pins other versions than Seatrial does. This environment shares its torch, and overrides the rest for itself.
COPY --from=wheel /dist /dist
RUN python3 -m venv --system-site-packages /opt/seatrial \
    && grep -vE '^(torch|setuptools|numpy)==' /dist/constraints.txt > /opt/seatrial/constraints.txt \
    && /opt/seatrial/bin/pip install --no-cache-dir --constraint /opt/seatrial/constraints.txt "$(echo /dist/*.whl)[s3,models,predictor]" \
    && useradd --uid 10001 --user-group --create-home seatrial
ENV PATH=/opt/seatrial/bin:$PATH
USER 10001:10001
ENTRYPOINT []
CMD ["seatrial", "--help"]
