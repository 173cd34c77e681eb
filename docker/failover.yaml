# Automatic failover on three "hosts", each with a name server and a replica of three brokers, and each the first
# master of one. For applications on this Compose network. Build the image first.
name: retrorocket-failover
x-server: &server
  image: retrorocket
  working_dir: /home/rocketmq
  environment: [JAVA_OPT]
  # A master relays for 35 s after it has handed over.
  stop_grace_period: 45s
services:
  host-1:
    <<: *server
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-1-namesrv.properties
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
  host-2:
    <<: *server
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-2-namesrv.properties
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
  host-3:
    <<: *server
    command: mqnamesrv -c retrorocket/conf/3-hosts-failover/host-3-namesrv.properties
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
