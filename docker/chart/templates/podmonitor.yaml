{{- if .Values.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-retrorocket
  labels: {{- include "retrorocket.labels" (dict "root" . "name" "metrics") | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: retrorocket
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
