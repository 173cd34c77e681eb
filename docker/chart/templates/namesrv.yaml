{{- define "retrorocket.namesrvSettings" -}}
{{- $peers := list -}}
{{- range $index, $address := include "retrorocket.nameServers" . | splitList ";" -}}
{{- $peers = append $peers (printf "n%d-%s" $index $address) -}}
{{- end -}}
kvConfigPath=/data/namesrv/kvConfig.json
enableControllerInNamesrv=true
controllerDLegerPeers={{ join ";" $peers }}
{{ include "retrorocket.commonSettings" . }}
{{ .Values.namesrv.settings }}
{{- end }}

{{- $set := dict "root" . "name" "namesrv" "values" .Values.namesrv "settings" (include "retrorocket.namesrvSettings" .) }}
{{ include "retrorocket.setParts" $set }}
{{- range until 3 }}
{{- $pod := printf "%s-%d" (include "retrorocket.setName" $set) . }}
---
# Each name server has a Service of its own, since DNS would give a pod's last address for a while after an update.
apiVersion: v1
kind: Service
metadata:
  name: {{ $pod }}
  labels: {{- include "retrorocket.labels" $set | nindent 4 }}
spec:
  # The controllers must find each other before any is ready, and a name server gives routes without a quorum too.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  ports:
    - { name: remoting, port: 9876 }
{{- end }}
---
{{ include "retrorocket.statefulSet" $set }}
      containers:
        - name: namesrv
          command: [retrorocket, namesrv, -c, /etc/retrorocket/server.properties, controllerDLegerSelfId=n$(POD_INDEX)]
          ports:
            - { name: remoting, containerPort: 9876 }
            - { name: metrics, containerPort: 5557 }
          {{- include "retrorocket.serverContainer" $set | nindent 10 }}
          # A frozen server holds on to its Java clients, and would not hear SIGTERM.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 5
            terminationGracePeriodSeconds: 1
      volumes: {{- include "retrorocket.serverVolumes" $set | nindent 8 }}
