# Build from the repository's root: docker build -f docker/Dockerfile -t augd .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS installed
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# A new volume takes its owner and mode from the folder that it is mounted on.
RUN groupadd --gid 10001 augd \
    && useradd --uid 10001 --gid augd --create-home --no-log-init augd \
    && install -d -o augd -g augd -m 0750 /run/augd

# For builds behind a proxy or without an index.
ARG PIP_CERT
ARG PIP_FIND_LINKS
COPY pyproject.toml hatch_build.py README.md LICENSE /tmp/source/
COPY protocol /tmp/source/protocol
COPY server /tmp/source/server
COPY client /tmp/source/client
COPY cli /tmp/source/cli
RUN python3 -m venv /opt/augd && /opt/augd/bin/pip install --no-cache-dir /tmp/source && rm -r /tmp/source

ENV PATH=/opt/augd/bin:/usr/local/bin:/usr/bin:/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    AUGD_SERVER=ipc:///run/augd/augd.sock


FROM installed AS trainer
ARG PIP_CERT
ARG PIP_FIND_LINKS
RUN pip install --no-cache-dir torch==2.13.0 \
    && /usr/sbin/useradd --uid 10002 --create-home --no-log-init trainer
COPY --chmod=644 docker/trainer.py /opt/trainer.py
USER 10002:10002
CMD ["python", "-u", "/opt/trainer.py"]


FROM installed AS server
ENV AUGD_BIND=ipc:///run/augd/augd.sock
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["augd", "status"]
ENTRYPOINT ["augd"]
CMD ["serve"]
