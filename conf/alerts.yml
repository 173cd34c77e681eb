# Sample Prometheus rules for servers with metricsPromExporterPort set. The job is taken to be named retrorocket.
groups:
  - name: retrorocket
    rules:
      - alert: RetrorocketDown
        expr: up{job="retrorocket"} == 0
        for: 1m
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: RetrorocketNotReady
        expr: retrorocket_broker_ready == 0
        for: 2m
        annotations: { summary: "{{ $labels.instance }} is not ready; its /readyz says why" }
      - alert: RetrorocketNoMaster
        expr: max by (cluster, broker) (retrorocket_namesrv_has_master) == 0
        for: 30s
        annotations: { summary: "{{ $labels.broker }} takes no sends" }
      - alert: RetrorocketBrokerGone
        expr: retrorocket_namesrv_servers offset 15m unless retrorocket_namesrv_servers
        for: 1m
        annotations: { summary: "No server of {{ $labels.broker }} is registered any more" }
      - alert: RetrorocketSingleCopy
        expr: max by (broker) (retrorocket_controller_in_sync) < 2
        for: 1m
        annotations: { summary: "{{ $labels.broker }} has one replica in sync, and cannot fail over" }
      - alert: RetrorocketNotReplicating
        expr: retrorocket_broker_replication_trouble == 1 or retrorocket_broker_replication_lag_bytes > 64e6
        for: 2m
        annotations: { summary: "A slave of {{ $labels.broker }} is behind; run mqadmin doctor" }
      - alert: RetrorocketDiskFilling
        expr: rocketmq_brokeruntime_commitlog_disk_ratio > 0.8
        for: 5m
        annotations: { summary: "{{ $labels.brokerIP }} will soon delete unexpired messages" }
      - alert: RetrorocketOldBacklog
        expr: rocketmq_group_get_latency_by_storetime > 600000
        for: 5m
        annotations: { summary: "{{ $labels.group }} is over ten minutes behind in {{ $labels.topic }}" }
      - alert: RetrorocketDeadLetters
        expr: delta(rocketmq_topic_dlq_offset[10m]) > 0
        annotations: { summary: "{{ $labels.group }} has new dead letters" }
      - alert: RetrorocketSlowSends
        expr: histogram_quantile(0.99, rate(retrorocket_broker_durability_wait_seconds_bucket[5m])) > 0.5
        for: 5m
        annotations: { summary: "Sends to {{ $labels.broker }} wait long for the disk or a slave" }
