# One image holds the operator, the node agent, the engine and the CSI driver.

# The engine needs x86-64, whatever the machine that builds it has.
ARG PLATFORM=linux/amd64

FROM --platform=$PLATFORM docker.io/library/golang:1.26-bookworm AS go

FROM --platform=$PLATFORM docker.io/library/rust:1.95-bookworm AS compile
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:$PATH
WORKDIR /src
# hack/setup/spdk-source.sh describes these.
ARG SPDK_SOURCE=""
ARG SPDK_HASH=""
# SPDK has a layer of its own, because it takes minutes and seldom changes.
COPY hack/setup/common.sh hack/setup/spdk.sh hack/setup/spdk-source.sh hack/setup/
RUN hack/setup/spdk.sh
COPY . .
RUN make image-programs

# To use programs that are already built: --build-context programs=bin/image
FROM scratch AS programs
COPY --from=compile /src/bin/image/ /

# For kubectl orlop bench.
FROM --platform=$PLATFORM docker.io/library/debian:12-slim AS fio
RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends fio && \
    rm -rf /var/lib/apt/lists/*

FROM --platform=$PLATFORM docker.io/library/debian:12-slim
# The engine needs the libraries and openssl.cnf. The CSI driver runs the other programs, and tlshd.
RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ibverbs-providers libgcc-s1 liblz4-1 libnuma1 librdmacm1 libssl3 libuuid1 openssl \
      e2fsprogs kmod mount util-linux xfsprogs \
      libglib2.0-0 libgnutls30 libkeyutils1 libnl-genl-3-200 && \
    touch /etc/tlshd.conf && \
    rm -rf /var/lib/apt/lists/*
COPY --from=programs tlshd /usr/local/bin/
COPY --from=programs orlop-operator /usr/local/bin/
COPY --from=programs orlop-csi /usr/local/bin/
COPY --from=programs orlop-agent /usr/local/bin/
COPY --from=programs orlop-engine /usr/local/bin/
LABEL org.opencontainers.image.title="Orlop" \
      org.opencontainers.image.description="Hyperconverged block storage for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
