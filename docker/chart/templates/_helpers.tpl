{{/*
A "set" is the three pods of the name servers or of one broker name. The templates that take one are given a dict:
root is the chart's context, name the set's name, values its part of the values, and settings its .properties file.
*/}}

{{- define "retrorocket.setName" -}}
{{- $name := printf "%s-%s" .root.Release.Name .name -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "the name %s is longer than the 52 characters that a StatefulSet may have" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "retrorocket.labels" -}}
app.kubernetes.io/name: retrorocket
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name | quote }}
{{- end }}

{{- define "retrorocket.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "retrorocket.nameServers" -}}
{{- range $index := until 3 -}}
{{ if $index }};{{ end }}{{ $.Release.Name }}-namesrv-{{ $index }}.{{ $.Release.Namespace }}.svc:9876
{{- end -}}
{{- end }}

{{- define "retrorocket.commonSettings" -}}
metricsPromExporterPort=5557
{{- if .Values.accountsSecret }}
aclEnable=true
aclFile=/etc/retrorocket-accounts/plain_acl.yml
clusterSecretFile=/etc/retrorocket-accounts/cluster.secret
{{- end }}
{{- end }}

{{- define "retrorocket.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The settings and the disruption budget of a set. */}}
{{- define "retrorocket.setParts" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "retrorocket.setName" . }}
  labels: {{- include "retrorocket.labels" . | nindent 4 }}
data:
  server.properties: {{ .settings | toYaml | indent 2 | trim }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "retrorocket.setName" . }}
  labels: {{- include "retrorocket.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "retrorocket.labels" . | nindent 6 }}
{{- end }}

{{/* A StatefulSet, up to the fields of its pod that every set has. */}}
{{- define "retrorocket.statefulSet" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "retrorocket.setName" . }}
  labels: {{- include "retrorocket.labels" . | nindent 4 }}
spec:
  replicas: 3
  serviceName: {{ include "retrorocket.setName" . }}
  # No pod is ready before others run, so they start together. Updates still take one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "retrorocket.labels" . | nindent 6 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .values.storage.size }} }
  template:
    metadata:
      labels: {{- include "retrorocket.labels" . | nindent 8 }}
      annotations:
        retrorocket/settings: {{ sha256sum .settings }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "5557"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
      nodeSelector: {{ toJson .values.nodeSelector }}
      tolerations: {{ toJson .values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 3000
        runAsGroup: 3000
        fsGroup: 3000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- if .root.Values.oneReplicaPerNode }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "retrorocket.labels" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "retrorocket.labels" . | nindent 14 }}
{{- end }}

{{/* The fields that every server's container has. */}}
{{- define "retrorocket.serverContainer" -}}
image: {{ include "retrorocket.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
resources: {{ toJson .values.resources }}
{{ include "retrorocket.containerSecurity" . }}
env:
  - { name: HOME, value: /data }
  - { name: NAMESRV_ADDR, value: {{ include "retrorocket.nameServers" .root | quote }} }
  - name: POD_IP
    valueFrom: { fieldRef: { fieldPath: status.podIP } }
  - name: POD_INDEX
    valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
volumeMounts:
  - { name: data, mountPath: /data }
  - { name: settings, mountPath: /etc/retrorocket, readOnly: true }
  {{- if .root.Values.accountsSecret }}
  - { name: accounts, mountPath: /etc/retrorocket-accounts, readOnly: true }
  {{- end }}
# After a crash, a broker may take long to check its store.
startupProbe:
  httpGet: { path: /healthz, port: metrics }
  periodSeconds: 2
  failureThreshold: 1800
readinessProbe:
  httpGet: { path: /readyz, port: metrics }
  periodSeconds: 2
{{- end }}

{{- define "retrorocket.serverVolumes" -}}
- name: settings
  configMap: { name: {{ include "retrorocket.setName" . }} }
{{- with .root.Values.accountsSecret }}
- name: accounts
  secret: { secretName: {{ quote . }}, defaultMode: 0440 }
{{- end }}
{{- end }}
