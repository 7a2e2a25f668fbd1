# Each server by name, as in nats-0.nats, also before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: nats}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
# Whichever servers are up, for devices and for the workers' results.
apiVersion: v1
kind: Service
metadata:
  name: mqtt
spec:
  selector: {app: nats}
  ports:
    - {name: mqtt, port: 1883}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: nats}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel # none is ready until two have met
  selector:
    matchLabels: {app: nats}
  template:
    metadata:
      labels: {app: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: nats}
      containers:
        - name: nats
          image: nats:2.15
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: SERVER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: streamhmm, key: password}
            - {name: ROUTE_0, value: '"nats://route:$(NATS_PASSWORD)@nats-0.nats:6222"'}
            - {name: ROUTE_1, value: '"nats://route:$(NATS_PASSWORD)@nats-1.nats:6222"'}
            - {name: ROUTE_2, value: '"nats://route:$(NATS_PASSWORD)@nats-2.nats:6222"'}
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
