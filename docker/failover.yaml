# Automatic failover on three "hosts", each with a name server and a replica of three brokers, and each the first
# master of one. For applications on this Compose network. Build the image first.
name: retrorocket-failover
x-server: &server
  image: retrorocket
  working_dir: /home/rocketmq
  environment: [JAVA_OPT]
  # A master relays for 35 s after it has handed over.
  stop_grace_period: 50s
  # The health check kills a frozen server, which it can do only under an init. Docker then restarts the server.
  init: true
  restart: on-failure
  healthcheck:
    test: [CMD, retrorocket, health, --kill-after, "30"]
    interval: 5s
    timeout: 35s
    start_period: 60s
x-namesrv: &namesrv
  <<: *server
  healthcheck:
    test: [CMD, retrorocket, health, --kill-after, "10"]
    interval: 5s
    timeout: 15s
    start_period: 60s
# This holds a host's network, so that it outlasts a restart of any server.
x-host: &host
  image: retrorocket
  command: sleep infinity
  init: true
  healthcheck: { disable: true }
services:
  host-1: *host
  host-1-namesrv:
    <<: *namesrv
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-1-namesrv.properties
    network_mode: service:host-1
    volumes: [host-1-namesrv:/home/rocketmq/namesrv]
  host-1-broker-a:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-1-broker-a.properties
    network_mode: service:host-1
    volumes: [host-1-store:/home/rocketmq/store]
  host-1-broker-b:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-1-broker-b.properties
    network_mode: service:host-1
    volumes: [host-1-store:/home/rocketmq/store]
  host-1-broker-c:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-1-broker-c.properties
    network_mode: service:host-1
    volumes: [host-1-store:/home/rocketmq/store]
  host-2: *host
  host-2-namesrv:
    <<: *namesrv
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-2-namesrv.properties
    network_mode: service:host-2
    volumes: [host-2-namesrv:/home/rocketmq/namesrv]
  host-2-broker-a:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-2-broker-a.properties
    network_mode: service:host-2
    volumes: [host-2-store:/home/rocketmq/store]
  host-2-broker-b:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-2-broker-b.properties
    network_mode: service:host-2
    volumes: [host-2-store:/home/rocketmq/store]
  host-2-broker-c:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-2-broker-c.properties
    network_mode: service:host-2
    volumes: [host-2-store:/home/rocketmq/store]
  host-3: *host
  host-3-namesrv:
    <<: *namesrv
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-3-namesrv.properties
    network_mode: service:host-3
    volumes: [host-3-namesrv:/home/rocketmq/namesrv]
  host-3-broker-a:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-3-broker-a.properties
    network_mode: service:host-3
    volumes: [host-3-store:/home/rocketmq/store]
  host-3-broker-b:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-3-broker-b.properties
    network_mode: service:host-3
    volumes: [host-3-store:/home/rocketmq/store]
  host-3-broker-c:
    <<: *server
    command: mqbroker -c retrorocket/conf/3-hosts-failover/host-3-broker-c.properties
    network_mode: service:host-3
    volumes: [host-3-store:/home/rocketmq/store]
volumes:
  host-1-namesrv:
  host-1-store:
  host-2-namesrv:
  host-2-store:
  host-3-namesrv:
  host-3-store:
