# The image that the Helm charts run. RocksDB is compiled in, which takes about 25 minutes on two cores.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package geminga && cp target/release/geminga /geminga

FROM ${RUN_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 /var/lib/geminga
COPY --from=build /geminga /usr/local/bin/geminga
COPY LICENSE /usr/share/doc/geminga/LICENSE
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/geminga
ENTRYPOINT ["geminga"]
CMD ["--help"]
