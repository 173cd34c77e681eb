# Two masters, each with a synchronous slave, for applications on this Compose network. Build the image first.
name: retrorocket-2m-2s
x-server: &server
  image: retrorocket
x-broker: &broker
  <<: *server
  environment:
    NAMESRV_ADDR: namesrv-1:9876;namesrv-2:9876
    JAVA_OPT:
services:
  namesrv-1:
    <<: *server
    command: sh mqnamesrv
    volumes: [namesrv-1:/home/rocketmq/namesrv]
  namesrv-2:
    <<: *server
    command: sh mqnamesrv
    volumes: [namesrv-2:/home/rocketmq/namesrv]
  broker-a:
    <<: *broker
    command: sh mqbroker -c ../conf/2m-2s-sync/broker-a.properties brokerIP1=broker-a brokerIP2=broker-a
    volumes: [broker-a:/home/rocketmq/store]
  broker-a-s:
    <<: *broker
    command: sh mqbroker -c ../conf/2m-2s-sync/broker-a-s.properties brokerIP1=broker-a-s brokerIP2=broker-a-s
    volumes: [broker-a-s:/home/rocketmq/store]
  broker-b:
    <<: *broker
    command: sh mqbroker -c ../conf/2m-2s-sync/broker-b.properties brokerIP1=broker-b brokerIP2=broker-b
    volumes: [broker-b:/home/rocketmq/store]
  broker-b-s:
    <<: *broker
    command: sh mqbroker -c ../conf/2m-2s-sync/broker-b-s.properties brokerIP1=broker-b-s brokerIP2=broker-b-s
    volumes: [broker-b-s:/home/rocketmq/store]
volumes:
  namesrv-1:
  namesrv-2:
  broker-a:
  broker-a-s:
  broker-b:
  broker-b-s:
