ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM ${RUNTIME_IMAGE}
# redis-cli is here for `docker exec`, and Sentinel for docker/compose.sentinel.yaml.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-sentinel redis-tools \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data mayhold \
    && install --directory --owner mayhold --group mayhold /data
COPY --from=build /src/target/release/mayhold /usr/local/bin/mayhold
COPY docker/entrypoint.sh /usr/local/bin/docker-entrypoint.sh
# With these names, `sh -c "redis-server ..."` and a health check with valkey-cli work too.
RUN cd /usr/local/bin \
    && chmod 755 docker-entrypoint.sh \
    && for name in redis-server redis-stack-server valkey-server; do ln --symbolic docker-entrypoint.sh "$name"; done \
    && ln --symbolic /usr/bin/redis-cli valkey-cli

USER 10001:10001
# From here the default directory, ./data, is the volume, and a configuration file can still name another.
WORKDIR /
VOLUME /data
ENV MAYHOLD_BIND=0.0.0.0
EXPOSE 6379
# The start period leaves time to load large filters.
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m CMD ["mayhold", "ping"]
ENTRYPOINT ["docker-entrypoint.sh"]
