# For `promtool test rules`. Each test shows one rule quiet, then firing, and then resolved.
rule_files: [../conf/alerts.yml]
tests:
  - name: RetrorocketDown
    interval: 1m
    input_series:
      - { series: 'up{job="retrorocket",instance="a"}', values: "1x4 0x4 1x4" }
      - { series: 'up{job="other",instance="b"}', values: "0x14" }
    alert_rule_test:
      - { alertname: RetrorocketDown, eval_time: 4m }
      - alertname: RetrorocketDown
        eval_time: 7m
        exp_alerts:
          - { exp_labels: { job: retrorocket, instance: a }, exp_annotations: { summary: a does not answer } }
      - { alertname: RetrorocketDown, eval_time: 11m }

  - name: RetrorocketNotReady
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_ready{instance="a"}', values: "1x4 0x4 1x4" }
    alert_rule_test:
      - { alertname: RetrorocketNotReady, eval_time: 6m }
      - alertname: RetrorocketNotReady
        eval_time: 8m
        exp_alerts:
          - { exp_labels: { instance: a }, exp_annotations: { summary: a is not ready; its /readyz says why } }
      - { alertname: RetrorocketNotReady, eval_time: 11m }

  - name: RetrorocketNoMaster, once every name server says so
    interval: 1m
    input_series:
      - { series: 'retrorocket_namesrv_has_master{instance="n0",cluster="c",broker="b"}', values: "0x9 1x4" }
      - { series: 'retrorocket_namesrv_has_master{instance="n1",cluster="c",broker="b"}', values: "1x4 0x4 1x4" }
    alert_rule_test:
      - { alertname: RetrorocketNoMaster, eval_time: 4m }
      - alertname: RetrorocketNoMaster
        eval_time: 7m
        exp_alerts:
          - { exp_labels: { cluster: c, broker: b }, exp_annotations: { summary: b takes no sends } }
      - { alertname: RetrorocketNoMaster, eval_time: 11m }

  - name: RetrorocketBrokerGone, for hours and until the broker is forgotten
    interval: 1m
    input_series:
      - { series: 'retrorocket_namesrv_servers{cluster="c",broker="b"}', values: "1x4 stale" }
      - { series: 'retrorocket_namesrv_departed_servers{cluster="c",broker="b"}', values: "0x4 1x180 stale" }
    alert_rule_test:
      - { alertname: RetrorocketBrokerGone, eval_time: 4m }
      - alertname: RetrorocketBrokerGone
        eval_time: 3h
        exp_alerts:
          - exp_labels: { cluster: c, broker: b }
            exp_annotations: { summary: No server of b is registered any more }
      - { alertname: RetrorocketServerGone, eval_time: 3h }
      - { alertname: RetrorocketBrokerGone, eval_time: 190m }

  - name: RetrorocketServerGone
    interval: 1m
    input_series:
      - { series: 'retrorocket_namesrv_servers{cluster="c",broker="b"}', values: "2x4 1x9 2x4" }
      - { series: 'retrorocket_namesrv_departed_servers{cluster="c",broker="b"}', values: "0x4 1x9 0x4" }
    alert_rule_test:
      - { alertname: RetrorocketServerGone, eval_time: 8m }
      - alertname: RetrorocketServerGone
        eval_time: 12m
        exp_alerts:
          - exp_labels: { cluster: c, broker: b }
            exp_annotations: { summary: A name server has lost a server of b; run mqadmin doctor }
      - { alertname: RetrorocketBrokerGone, eval_time: 12m }
      - { alertname: RetrorocketServerGone, eval_time: 16m }

  - name: RetrorocketNoControllerLeader
    interval: 1m
    input_series:
      - { series: 'retrorocket_controller_has_leader{instance="n0"}', values: "1x4 0x4 1x4" }
    alert_rule_test:
      - { alertname: RetrorocketNoControllerLeader, eval_time: 4m }
      - alertname: RetrorocketNoControllerLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: { instance: n0 }
            exp_annotations: { summary: "The controller at n0 has no leader, so it can elect no master" }
      - { alertname: RetrorocketNoControllerLeader, eval_time: 11m }

  - name: RetrorocketSingleCopy, whatever a controller that lags behind says
    interval: 1m
    input_series:
      - { series: 'retrorocket_controller_leader{instance="n0"}', values: "1x14" }
      - { series: 'retrorocket_controller_in_sync{instance="n0",broker="b"}', values: "2x4 1x4 stale" }
      - { series: 'retrorocket_controller_leader{instance="n1"}', values: "0x14" }
      - { series: 'retrorocket_controller_in_sync{instance="n1",broker="b"}', values: "2x14" }
    alert_rule_test:
      - { alertname: RetrorocketSingleCopy, eval_time: 4m }
      - alertname: RetrorocketSingleCopy
        eval_time: 7m
        exp_alerts:
          - exp_labels: { broker: b }
            exp_annotations: { summary: "b has one replica in sync, and cannot fail over" }
      - { alertname: RetrorocketSingleCopy, eval_time: 11m }

  - name: RetrorocketNotReplicating, for trouble and for lag
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_replication_trouble{broker="a"}', values: "0x4 1x4 0x4" }
      - { series: 'retrorocket_broker_replication_lag_bytes{broker="b"}', values: "1000x4 70000000x4 0x4" }
    alert_rule_test:
      - { alertname: RetrorocketNotReplicating, eval_time: 4m }
      - alertname: RetrorocketNotReplicating
        eval_time: 8m
        exp_alerts:
          - { exp_labels: { broker: a }, exp_annotations: { summary: A slave of a is behind; run mqadmin doctor } }
          - { exp_labels: { broker: b }, exp_annotations: { summary: A slave of b is behind; run mqadmin doctor } }
      - { alertname: RetrorocketNotReplicating, eval_time: 11m }

  - name: RetrorocketDiskFilling
    interval: 1m
    input_series:
      - { series: 'rocketmq_brokeruntime_commitlog_disk_ratio{brokerIP="a"}', values: "0.7x4 0.82x9 0.7x4" }
    alert_rule_test:
      - { alertname: RetrorocketDiskFilling, eval_time: 4m }
      - alertname: RetrorocketDiskFilling
        eval_time: 12m
        exp_alerts:
          - { exp_labels: { brokerIP: a }, exp_annotations: { summary: a will soon delete unexpired messages } }
      - { alertname: RetrorocketDiskFilling, eval_time: 16m }

  - name: RetrorocketOldBacklog, across a failover and never for dead letters
    interval: 1m
    input_series:
      - series: 'rocketmq_group_get_latency_by_storetime{instance="a",broker="b",group="g",topic="T"}'
        values: "0x4 700000x3 stale"
      - series: 'rocketmq_group_get_latency_by_storetime{instance="b",broker="b",group="g",topic="T"}'
        values: "_x9 900000x5 0x4"
      - series: 'rocketmq_group_get_latency_by_storetime{broker="b",group="TOOLS_CONSUMER",topic="%DLQ%g"}'
        values: "900000x19"
    alert_rule_test:
      - { alertname: RetrorocketOldBacklog, eval_time: 8m }
      - alertname: RetrorocketOldBacklog
        eval_time: 12m
        exp_alerts:
          - exp_labels: { broker: b, group: g, topic: T }
            exp_annotations: { summary: g is over ten minutes behind in T }
      - { alertname: RetrorocketOldBacklog, eval_time: 16m }

  - name: RetrorocketDeadLetters, for first ones and later ones, but not for a first scrape or a failover
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_master{instance="a",cluster="c",broker="b"}', values: "1x59 stale" }
      - { series: 'retrorocket_broker_master{instance="b",cluster="c",broker="b"}', values: "0x59 1x19" }
      - { series: 'rocketmq_topic_dlq_offset{instance="a",cluster="c",broker="b",group="old"}', values: "7x19 8x39 stale" }
      - { series: 'rocketmq_topic_dlq_offset{instance="b",cluster="c",broker="b",group="old"}', values: "_x60 8x19" }
      - { series: 'rocketmq_topic_dlq_offset{instance="a",cluster="c",broker="b",group="new"}', values: "_x20 3x39 stale" }
    alert_rule_test:
      - { alertname: RetrorocketDeadLetters, eval_time: 2m }
      - { alertname: RetrorocketDeadLetters, eval_time: 15m }
      - alertname: RetrorocketDeadLetters
        eval_time: 21m
        exp_alerts:
          - { exp_labels: { cluster: c, broker: b, group: new }, exp_annotations: { summary: new has new dead letters } }
          - { exp_labels: { cluster: c, broker: b, group: old }, exp_annotations: { summary: old has new dead letters } }
      - { alertname: RetrorocketDeadLetters, eval_time: 35m }
      - { alertname: RetrorocketDeadLetters, eval_time: 62m }

  - name: RetrorocketOldTransaction
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_oldest_transaction_seconds{cluster="c",broker="b"}', values: "0+60x14 0x4" }
    alert_rule_test:
      - { alertname: RetrorocketOldTransaction, eval_time: 9m }
      - alertname: RetrorocketOldTransaction
        eval_time: 12m
        exp_alerts:
          - exp_labels: { cluster: c, broker: b }
            exp_annotations: { summary: A transaction on b has been open for ten minutes; run mqadmin listTransactions }
      - { alertname: RetrorocketOldTransaction, eval_time: 16m }

  - name: RetrorocketSlowSends
    interval: 1m
    input_series:
      - series: 'retrorocket_broker_durability_wait_seconds_bucket{broker="b",le="0.5"}'
        values: "0+100x9 900x14 1000+100x14"
      - series: 'retrorocket_broker_durability_wait_seconds_bucket{broker="b",le="5"}'
        values: "0+100x39"
      - series: 'retrorocket_broker_durability_wait_seconds_bucket{broker="b",le="+Inf"}'
        values: "0+100x39"
    alert_rule_test:
      - { alertname: RetrorocketSlowSends, eval_time: 9m }
      - alertname: RetrorocketSlowSends
        eval_time: 20m
        exp_alerts:
          - exp_labels: { broker: b }
            exp_annotations: { summary: Sends to b wait long for the disk or a slave }
      - { alertname: RetrorocketSlowSends, eval_time: 35m }

  - name: RetrorocketUnreadAtRisk
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_unread_messages_at_risk{cluster="c",broker="b",group="g",topic="T"}', values: "_x5 40x4 stale" }
    alert_rule_test:
      - { alertname: RetrorocketUnreadAtRisk, eval_time: 4m }
      - alertname: RetrorocketUnreadAtRisk
        eval_time: 5m
        exp_alerts:
          - exp_labels: { cluster: c, broker: b, group: g, topic: T }
            exp_annotations: { summary: b will soon delete unread messages of g in T }
      - { alertname: RetrorocketUnreadAtRisk, eval_time: 11m }

  - name: RetrorocketOverQuota
    interval: 1m
    input_series:
      - { series: 'retrorocket_broker_quota_refused_sends_total{cluster="c",broker="b",topic="T"}', values: "0x4 0+10x10 100x14" }
    alert_rule_test:
      - { alertname: RetrorocketOverQuota, eval_time: 8m }
      - alertname: RetrorocketOverQuota
        eval_time: 14m
        exp_alerts:
          - exp_labels: { cluster: c, topic: T }
            exp_annotations: { summary: Sends to T are being refused by its quota }
      - { alertname: RetrorocketOverQuota, eval_time: 25m }
