# Two images: `--target serve` (the default; it also holds the client) and `--target train`.
ARG BASE=python:3.11-slim


FROM $BASE AS environment
RUN python3 -m venv /opt/sartor
ENV PATH=/opt/sartor/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_ONLY_BINARY=:all:
WORKDIR /source


FROM environment AS libraries
COPY deploy/locks/serve.txt .
# onnxruntime ships twice, and Python does not use the copy that is meant for C programs.
RUN pip install --no-compile --no-deps -r serve.txt \
 && cd /opt/sartor/lib/python*/site-packages \
 && rm -f onnxruntime/capi/libonnxruntime.so* \
 && find numpy -name tests -prune -exec rm -r {} +


FROM libraries AS train-libraries
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Backbones need it, and pip picks the version that goes with torch.
ARG TORCHVISION=torchvision
COPY deploy/locks/train.txt deploy/locks/torch.txt ./
RUN pip install --no-compile --no-deps -r train.txt \
 && pip install --no-compile --index-url "$TORCH_INDEX" -r torch.txt $TORCHVISION


FROM libraries AS serve-libraries
RUN pip uninstall --yes pip setuptools


# Sartor has a layer of its own, so a change to the code installs no library again.
FROM environment AS package
COPY deploy/locks/build.txt .
RUN pip install --no-deps -r build.txt
COPY . .
RUN pip install --no-compile --no-deps --no-build-isolation --root /package .


FROM $BASE AS runtime
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --home-dir /tmp sartor \
 && install -d -o sartor -g sartor /models /cache/fashion-mnist
ENV PATH=/opt/sartor/bin:$PATH \
    SARTOR_CACHE=/cache
ENTRYPOINT ["sartor"]


FROM runtime AS train
COPY --from=train-libraries /opt/sartor /opt/sartor
COPY --from=package /package /
# Importing writes the bytecode that a read-only container could not keep.
RUN python -c "import sartor_training.pipeline, sartor_training.commands.train"
USER 10001:10001
CMD ["train"]


FROM runtime AS serve
COPY --from=serve-libraries /opt/sartor /opt/sartor
COPY --from=package /package /
COPY deploy/probe.py /opt/sartor/
# As above. Compiling only what is imported keeps the image small and its start quick.
RUN sartor --help >/dev/null \
 && python -c "import sartor_server.process.server, sartor_core.imaging.convert, uvloop"
USER 10001:10001
ENV SARTOR_SERVE_HOST=0.0.0.0
EXPOSE 50051 8000
HEALTHCHECK --interval=1s --timeout=3s --start-period=60s --retries=5 \
    CMD ["python", "-IS", "/opt/sartor/probe.py"]
CMD ["serve", "/models"]
