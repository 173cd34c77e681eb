# Two masters, each with a synchronous slave, for applications on this Compose network. Build the image first.
name: retrorocket-2m-2s
x-server: &server
  image: retrorocket
  # The health check kills a frozen server, which it can do only under an init. Docker then restarts the server.
  init: true
  restart: on-failure
  healthcheck:
    test: [CMD, retrorocket, health, --kill-after, "10"]
    interval: 5s
    timeout: 15s
    start_period: 60s
x-broker: &broker
  <<: *server
  healthcheck:
    test: [CMD, retrorocket, health, --kill-after, "30"]
    interval: 5s
    timeout: 35s
    start_period: 60s
  environment:
    NAMESRV_ADDR: namesrv-1:9876;namesrv-2:9876
    JAVA_OPT:
services:
  namesrv-1:
    <<: *server
    command: sh mqnamesrv metricsPromExporterPort=5558
    volumes: [namesrv-1:/home/rocketmq/namesrv]
  namesrv-2:
    <<: *server
    command: sh mqnamesrv metricsPromExporterPort=5558
    volumes: [namesrv-2:/home/rocketmq/namesrv]
  broker-a:
    <<: *broker
    command: >-
      sh mqbroker -c ../conf/2m-2s-sync/broker-a.properties
      brokerIP1=broker-a brokerIP2=broker-a metricsPromExporterPort=5557
    volumes: [broker-a:/home/rocketmq/store]
  broker-a-s:
    <<: *broker
    command: >-
      sh mqbroker -c ../conf/2m-2s-sync/broker-a-s.properties
      brokerIP1=broker-a-s brokerIP2=broker-a-s metricsPromExporterPort=5557
    volumes: [broker-a-s:/home/rocketmq/store]
  broker-b:
    <<: *broker
    command: >-
      sh mqbroker -c ../conf/2m-2s-sync/broker-b.properties
      brokerIP1=broker-b brokerIP2=broker-b metricsPromExporterPort=5557
    volumes: [broker-b:/home/rocketmq/store]
  broker-b-s:
    <<: *broker
    command: >-
      sh mqbroker -c ../conf/2m-2s-sync/broker-b-s.properties
      brokerIP1=broker-b-s brokerIP2=broker-b-s metricsPromExporterPort=5557
    volumes: [broker-b-s:/home/rocketmq/store]
volumes:
  namesrv-1:
  namesrv-2:
  broker-a:
  broker-a-s:
  broker-b:
  broker-b-s:
