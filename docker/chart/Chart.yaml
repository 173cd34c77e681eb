apiVersion: v2
name: retrorocket
description: RocketMQ name servers and brokers with automatic failover
version: 0.1.1
appVersion: 0.1.1
# From this release on, a pod of a StatefulSet has its number as a label.
kubeVersion: ">=1.28.0-0"
