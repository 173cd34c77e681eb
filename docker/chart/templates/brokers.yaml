{{- define "retrorocket.brokerSettings" -}}
{{- $service := printf "%s.%s.svc" (include "retrorocket.setName" .) .root.Release.Namespace -}}
brokerClusterName={{ .root.Values.clusterName }}
brokerName={{ .name }}
enableControllerMode=true
storePathRootDir=/data/store
storePathCommitLog=/data/store/commitlog
grpcServerPort=8081
grpcAddress={{ $service }}:8081
{{- if .root.Values.stableAddress }}
stableAddress={{ $service }}:10911
{{- end }}
{{ include "retrorocket.commonSettings" .root }}
{{ .values.settings }}
{{- end }}

{{- range .Values.brokerNames }}
{{- $set := dict "root" $ "name" . "values" $.Values.broker }}
{{- $_ := set $set "settings" (include "retrorocket.brokerSettings" $set) }}
{{- $name := include "retrorocket.setName" $set }}
---
{{ include "retrorocket.setParts" $set }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "retrorocket.labels" $set | nindent 4 }}
spec:
  # A master with a full disk is not ready, but its consumers must go on.
  publishNotReadyAddresses: true
  selector:
    {{- include "retrorocket.labels" $set | nindent 4 }}
    retrorocket/master: "true"
  ports:
    - { name: remoting, port: 10911 }
    - { name: vip, port: 10909 }
    - { name: sdk, port: 8081 }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "retrorocket.labels" $set | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "retrorocket.labels" $set | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    resourceNames: [{{ $name }}-0, {{ $name }}-1, {{ $name }}-2]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "retrorocket.labels" $set | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }} }
---
{{ include "retrorocket.statefulSet" $set }}
      serviceAccountName: {{ $name }}
      # A master hands over, and then relays for up to 35 s.
      terminationGracePeriodSeconds: 60
      containers:
        - name: broker
          # Routes carry addresses and not names, since DNS would give a pod's last address for a while.
          command: [retrorocket, broker, -c, /etc/retrorocket/server.properties, brokerIP1=$(POD_IP), brokerIP2=$(POD_IP)]
          ports:
            - { name: remoting, containerPort: 10911 }
            - { name: replication, containerPort: 10912 }
            - { name: vip, containerPort: 10909 }
            - { name: sdk, containerPort: 8081 }
            - { name: metrics, containerPort: 5557 }
          {{- include "retrorocket.serverContainer" $set | nindent 10 }}
          # A broker is given longer than a name server, to sit out a slow disk.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 6
            terminationGracePeriodSeconds: 1
        - name: follow-master
          image: {{ include "retrorocket.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [sh, -c, {{ $.Files.Get "follow-master" | replace "$" "$$" | toJson }}]
          resources:
            requests: { cpu: 30m, memory: 16Mi }
          {{- include "retrorocket.containerSecurity" . | nindent 10 }}
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: NAMESPACE, value: {{ quote $.Release.Namespace }} }
          volumeMounts:
            - { name: token, mountPath: /var/run/secrets/follow-master, readOnly: true }
      volumes:
        {{- include "retrorocket.serverVolumes" $set | nindent 8 }}
        # The broker's own container gets no token.
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
{{- end }}
