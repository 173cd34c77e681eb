# One server for applications on this host: docker compose -f docker/standalone.yaml up
# Set RETROROCKET_CONSOLE_TOKEN to get the console on port 5557.
name: retrorocket
services:
  standalone:
    image: retrorocket
    build: { context: .., dockerfile: docker/Dockerfile }
    # The health check kills a frozen server, which it can do only under an init. Docker then restarts the server.
    init: true
    restart: on-failure
    healthcheck:
      test: [CMD, retrorocket, health, --kill-after, "30"]
      interval: 5s
      timeout: 35s
      start_period: 60s
    environment: [JAVA_OPT, RETROROCKET_CONSOLE_TOKEN]
    ports: ["127.0.0.1:9876:9876", "127.0.0.1:10909:10909", "127.0.0.1:10911:10911", "127.0.0.1:8081:8081", "127.0.0.1:5557:5557"]
    volumes: [store:/home/rocketmq/store]
volumes:
  store:
