# Nodes that sign in by workload identity. Each runs tasks and stands for the scheduler's lease.
#   envsubst < infra/kubernetes.yml | kubectl apply -f -      with IMAGE, ACCOUNT and CLIENT_ID set
# ACCOUNT is home, where nodes find any other accounts. If you scale with KEDA, repeat each azure-queue
# trigger for every account: the same queueName and identity, with that account's accountName.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tablecron
  annotations:
    azure.workload.identity/client-id: "${CLIENT_ID}"
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tablecron
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: tablecron
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tablecron
        azure.workload.identity/use: "true"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: tablecron
      restartPolicy: Always
      terminationGracePeriodSeconds: 40 # The shutdown grace, 10 s for the node to exit, and a margin.
      enableServiceLinks: false # A Service named tablecron would add TABLECRON_* variables.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tablecron
      containers:
        - name: node
          image: "${IMAGE}"
          args: [serve]
          env:
            - { name: AZURE_TOKEN_CREDENTIALS, value: WorkloadIdentityCredential }
            - { name: TABLECRON_ACCOUNT, value: "${ACCOUNT}" }
            - { name: TABLECRON_SHUTDOWN_GRACE, value: 25s }
          ports:
            - { name: http, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 50
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tablecron
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tablecron
