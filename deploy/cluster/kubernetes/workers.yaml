apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamhmm
spec:
  replicas: 3
  selector:
    matchLabels: {app: streamhmm}
  template:
    metadata:
      labels: {app: streamhmm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: streamhmm
          args: [run, /etc/streamhmm/service.toml]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: streamhmm, key: password}
            - {name: STREAMHMM_BROKER__URL, value: "mqtt://mqtt:1883"}
            - {name: STREAMHMM_BROKER__USERNAME, value: streamhmm}
            - {name: STREAMHMM_BROKER__PASSWORD, value: $(PASSWORD)}
            - name: STREAMHMM_CLUSTER__NATS
              value: >-
                ["nats://streamhmm:$(PASSWORD)@nats-0.nats:4222",
                "nats://streamhmm:$(PASSWORD)@nats-1.nats:4222",
                "nats://streamhmm:$(PASSWORD)@nats-2.nats:4222"]
          ports:
            - {name: http, containerPort: 9108}
          # The first start compiles kernels for the node's processor.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamhmm}
            - {name: scratch, mountPath: /var/cache/streamhmm, subPath: kernels}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - name: config
          configMap: {name: streamhmm}
        - name: scratch
          emptyDir: {}
