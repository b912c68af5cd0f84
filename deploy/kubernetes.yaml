# Two workers. Set the image and the broker, create the token, and apply:
#   kubectl create secret generic ripplecast --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: ripplecast
data:
  # For TLS and SASL, add their files to the secret, and name them here under /run/secrets/ripplecast.
  RIPPLECAST_BROKER: kafka:9092
  # Each worker advertises its pod's address to the others.
  RIPPLECAST_HOST: 0.0.0.0
  RIPPLECAST_TOKEN_FILE: /run/secrets/ripplecast/token
  RIPPLECAST_STATE: /data/state
  RIPPLECAST_QUERY_MEMORY_MB: "2048"
---
apiVersion: v1
kind: Service
metadata:
  name: ripplecast
  labels: { app.kubernetes.io/name: ripplecast }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: ripplecast }
  ports:
    - { name: http, port: 6066 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ripplecast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ripplecast }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ripplecast
spec:
  serviceName: ripplecast
  replicas: 2
  # Started one at a time, the first worker would restore every shard, and then hand half of them over.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: ripplecast }
  # A volume that outlived its worker would keep users who are erased later. A new one is restored from Kafka.
  persistentVolumeClaimRetentionPolicy: { whenScaled: Delete, whenDeleted: Retain }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ripplecast }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.com/ripplecast:0.1.0
          envFrom:
            - configMapRef: { name: ripplecast }
          ports:
            - { name: http, containerPort: 6066 }
          # A worker serves its probes only after it has checked the topics.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # The limit covers the worker, its query process and the network fit, which grows with the log.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: secrets, mountPath: /run/secrets/ripplecast, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: secrets
          secret: { secretName: ripplecast, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
