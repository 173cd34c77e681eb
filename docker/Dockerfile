# From the repository's root: docker build -f docker/Dockerfile -t retrorocket .
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# A binary in the context, to take in place of compiling one.
ARG PREBUILT=
WORKDIR /source
COPY . .
RUN if [ -n "$PREBUILT" ]; then cp "$PREBUILT" /retrorocket; \
    else cargo build --locked --release -p retrorocket && cp target/release/retrorocket /retrorocket \
        && cli/package/licenses >LICENSE-THIRD-PARTY; fi

FROM ${RUNTIME_IMAGE}
# The Helm chart calls Kubernetes with curl, and `mqadmin --tls` trusts these authorities.
RUN command -v curl || { apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists; }
# The sample files keep their stores under /var/lib/retrorocket.
RUN groupadd -g 3000 rocketmq && useradd -u 3000 -g 3000 -m rocketmq \
    && install -d -o rocketmq -g rocketmq /home/rocketmq/store /home/rocketmq/logs /home/rocketmq/namesrv \
    && ln -s /home/rocketmq /var/lib/retrorocket
ENV ROCKETMQ_HOME=/home/rocketmq/retrorocket LANG=C.UTF-8
ENV PATH=$ROCKETMQ_HOME/bin:$PATH
COPY bin $ROCKETMQ_HOME/bin
COPY docker/entrypoint $ROCKETMQ_HOME/bin/docker-entrypoint.sh
COPY conf $ROCKETMQ_HOME/conf
COPY --from=build /source/LICENSE* $ROCKETMQ_HOME/
COPY --from=build /retrorocket $ROCKETMQ_HOME/bin/retrorocket
USER 3000:3000
WORKDIR $ROCKETMQ_HOME/bin
EXPOSE 5557 8081 9876 10909 10911 10912
HEALTHCHECK --interval=5s --timeout=4s --start-period=60s CMD ["retrorocket", "health"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["standalone"]
