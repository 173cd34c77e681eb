image:
  repository: retrorocket
  # Empty: the chart's own version.
  tag: ""
  pullPolicy: IfNotPresent
  # Such as [{name: my-registry}].
  pullSecrets: []

clusterName: DefaultCluster

# Each gets three replicas, and a Service that follows its master.
brokerNames: [broker-a, broker-b]

# Never put two name servers, or two replicas of a broker name, on one node. With false, fewer than three nodes will do.
oneReplicaPerNode: true

# Route remoting clients through those Services too. Read "Which address clients get" in the manual first.
stableAddress: false

# The name of a Secret with the keys plain_acl.yml, cluster.secret and, for mqadmin in the pods, tools.yml.
# Empty: anyone who reaches a pod may do anything.
accountsSecret: ""

broker:
  # Further lines of each broker's .properties file.
  settings: ""
  storage:
    # Kubernetes lets neither of these change later. Enlarge the claims themselves.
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
