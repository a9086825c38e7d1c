# Two copies: both guard, and each capture or pipeline runs in one while the other stands by.
# Checkpoints are in S3, so a pod needs no disk. It expects a Secret named wakeline: see docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: wakeline
data:
  wakeline.toml: |
    [source.shop]
    url = "postgres://app:${DB_PASSWORD}@db1,db2/shop"
    capture = ["public.orders"]

    [pipeline.orders]
    source = "shop"
    sink = "https://orders.example.com/changes"
    checkpoint = "s3://checkpoints/shop;Region=eu-west-1;AccessKeyId=${AWS_ACCESS_KEY_ID};SecretAccessKey=${AWS_SECRET_ACCESS_KEY}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeline
spec:
  replicas: 2
  selector:
    matchLabels: {app: wakeline}
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app: wakeline}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: wakeline}
      containers:
        - name: wakeline
          image: wakeline:0.1.0 # Build it from the Dockerfile, and push it to your registry.
          args: [run, --json, "--listen=0.0.0.0:8425", --allow-host=wakeline]
          envFrom:
            - secretRef: {name: wakeline}
          ports:
            - {name: http, containerPort: 8425}
          # A restart cures neither a gap nor a database that is down, so progress decides only readiness.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 10
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /data}
            - {name: config, mountPath: /data/wakeline.toml, subPath: wakeline.toml}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: config, configMap: {name: wakeline}}
---
apiVersion: v1
kind: Service
metadata:
  name: wakeline
spec:
  selector: {app: wakeline}
  publishNotReadyAddresses: true # The dashboard matters most when work has stalled.
  sessionAffinity: ClientIP # Each copy draws its own charts.
  ports:
    - {name: http, port: 8425}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: wakeline}
