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
      # Both of these last until the servers return, or until mqadmin forgetBroker.
      - alert: RetrorocketBrokerGone
        expr: >
          max by (cluster, broker) (retrorocket_namesrv_departed_servers) > 0
          unless on (cluster, broker) retrorocket_namesrv_servers
        for: 1m
        annotations: { summary: "No server of {{ $labels.broker }} is registered any more" }
      - alert: RetrorocketServerGone
        expr: >
          max by (cluster, broker) (retrorocket_namesrv_departed_servers) > 0
          and on (cluster, broker) retrorocket_namesrv_servers
        for: 5m
        annotations: { summary: "A name server has lost a server of {{ $labels.broker }}; run mqadmin doctor" }
      - alert: RetrorocketNoControllerLeader
        expr: retrorocket_controller_has_leader == 0
        for: 1m
        annotations: { summary: "The controller at {{ $labels.instance }} has no leader, so it can elect no master" }
      - alert: RetrorocketSingleCopy
        expr: max by (broker) (retrorocket_controller_in_sync and on (instance) retrorocket_controller_leader == 1) < 2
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
      # This has no delay, since a flood can fill a tenth of a disk within minutes.
      - alert: RetrorocketUnreadAtRisk
        expr: max by (cluster, broker, group, topic) (retrorocket_broker_unread_messages_at_risk) > 0
        annotations: { summary: "{{ $labels.broker }} will soon delete unread messages of {{ $labels.group }} in {{ $labels.topic }}" }
      - alert: RetrorocketOverQuota
        expr: sum by (cluster, topic) (rate(retrorocket_broker_quota_refused_sends_total[5m])) > 0
        for: 5m
        annotations: { summary: "Sends to {{ $labels.topic }} are being refused by its quota" }
      - alert: RetrorocketOldBacklog
        expr: max by (cluster, broker, group, topic) (rocketmq_group_get_latency_by_storetime{group!="TOOLS_CONSUMER"}) > 600000
        for: 5m
        annotations: { summary: "{{ $labels.group }} is over ten minutes behind in {{ $labels.topic }}" }
      # A group has no series before its first dead letter, so a new series counts from zero. The last line keeps
      # that from firing for old dead letters when a broker is first scraped.
      - alert: RetrorocketDeadLetters
        expr: >
          max by (cluster, broker, group) (rocketmq_topic_dlq_offset) > (
            max by (cluster, broker, group) (last_over_time(rocketmq_topic_dlq_offset[1h] offset 10m))
            or 0 * max by (cluster, broker, group) (rocketmq_topic_dlq_offset)
          )
          and on (cluster, broker) max_over_time(retrorocket_broker_master[1h] offset 10m) == 1
        annotations: { summary: "{{ $labels.group }} has new dead letters" }
      - alert: RetrorocketOldTransaction
        expr: max by (cluster, broker) (retrorocket_broker_oldest_transaction_seconds) > 600
        annotations: { summary: "A transaction on {{ $labels.broker }} has been open for ten minutes; run mqadmin listTransactions" }
      - alert: RetrorocketSlowSends
        expr: histogram_quantile(0.99, rate(retrorocket_broker_durability_wait_seconds_bucket[5m])) > 0.5
        for: 5m
        annotations: { summary: "Sends to {{ $labels.broker }} wait long for the disk or a slave" }
