# Two images, described in docs/guides/install.md. Neither has an entry point: the manifests of
# cloud-provider-openstack pass the program's path as the first argument.

ARG GO_IMAGE=docker.io/library/golang:1.26
# Debian 12, because a newer mkfs.xfs makes filesystems that Linux 5.15 cannot mount. It must have apt.
ARG BASE_IMAGE=docker.io/library/debian:12-slim

# To take the program that `make dist` has built, pass --build-context binary=dist/bin/linux-amd64.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS binary
ARG TARGETARCH VERSION GOPROXY
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY deploy deploy
COPY internal internal
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOMODCACHE=/go/pkg/mod deploy/compile "linux/$TARGETARCH" /cleat

FROM $BASE_IMAGE AS base
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && mkdir /names \
    && ln -s cleat /names/openstack-cloud-controller-manager \
    && ln -s cleat /names/cinder-csi-plugin \
    && ln -s cleat /names/octavia-ingress-controller

# The program and the public CAs, for the cloud controller and the driver's controller service.
FROM scratch AS controller
COPY --from=base /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=base /names/ /bin/
COPY --from=binary /cleat /bin/cleat
COPY LICENSE /usr/share/doc/cleat/
LABEL org.opencontainers.image.title=cleat org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/bin
USER 1001:1001
CMD ["/bin/cleat", "controller"]

# With the filesystem tools, for everything. The driver's node service needs root; the chart runs the rest as 1001.
FROM base AS node
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        mount util-linux e2fsprogs xfsprogs btrfs-progs \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && mv /names/* /bin/ && rmdir /names
COPY --from=binary /cleat /bin/cleat
COPY LICENSE /usr/share/doc/cleat/
LABEL org.opencontainers.image.title=cleat org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin
CMD ["/bin/cleat", "--help"]
