image:
  repository: retrorocket
  # Empty: the chart's own version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

clusterName: DefaultCluster

# Each gets three replicas, and a Service that follows its master.
brokerNames: [broker-a, broker-b]

# Route remoting clients through those Services too. Read "Which address clients get" in the manual first.
stableAddress: false

# The name of a Secret with the keys plain_acl.yml and cluster.secret. Empty: anyone who reaches a pod may do anything.
accountsSecret: ""

broker:
  # Further lines of each broker's .properties file.
  settings: ""
  storage:
    size: 50Gi
    # Empty: the default class.
    className: ""
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []

namesrv:
  # Further lines of each name server's .properties file.
  settings: ""
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: { cpu: 50m, memory: 64Mi }
  nodeSelector: {}
  tolerations: []

# Make a PodMonitor for the Prometheus operator. The pods have the annotations prometheus.io/* in either case.
podMonitor: false
