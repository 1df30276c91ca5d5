# Three replicas, and agents that can reach nothing else. This fits Kubernetes' schemas, but has not
# run on a cluster. It needs two Secrets:
#   oncegate      ONCEGATE_LEDGER_URL, ONCEGATE_SIGNING_KEY and ONCEGATE_SIGNING_SECRET
#   oncegate-tls  tls.crt and tls.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: oncegate-policy
data:
  # Put your own policy here, and keep the last line. The replicas activate each change.
  policy.toml: |
    [tools.read_order]
    action = "read"
    resource = "orders"
    risk = "low"
    fields.order_id = "token"
    # end of policy
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oncegate
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: oncegate }
  template:
    metadata:
      labels: { app: oncegate }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: oncegate }
      automountServiceAccountToken: false
      # A Service named oncegate would otherwise set ONCEGATE_* variables of its own.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532 }
      containers:
        - name: oncegate
          image: oncegate:0.2.0 # built from the Dockerfile
          args: [serve, --listen, "0.0.0.0:8470"]
          ports:
            - containerPort: 8470
          envFrom:
            - secretRef: { name: oncegate }
          env:
            - { name: ONCEGATE_SERVER_PUBLIC_URL, value: "https://gate.example.com" }
            - { name: ONCEGATE_SERVER_TLS_CERTIFICATE, value: /tls/tls.crt }
            - { name: ONCEGATE_SERVER_TLS_KEY, value: /tls/tls.key }
            - { name: ONCEGATE_SERVER_WATCH_POLICY, value: /policy/policy.toml }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            # Agents can make it use 500 MB, and compiling a module comes on top of that.
            limits: { memory: 1Gi }
          lifecycle:
            # The Service goes on sending calls for a moment after a pod is told to stop.
            preStop:
              sleep: { seconds: 5 }
          # It listens once it has compiled its policy.
          startupProbe:
            httpGet: { path: /healthz, port: 8470, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: 8470, scheme: HTTPS }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: 8470, scheme: HTTPS }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: policy, mountPath: /policy, readOnly: true }
            - { name: cache, mountPath: /var/lib/oncegate }
      volumes:
        - { name: tls, secret: { secretName: oncegate-tls } }
        - { name: policy, configMap: { name: oncegate-policy } }
        - { name: cache, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oncegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: oncegate }
---
apiVersion: v1
kind: Service
metadata:
  name: oncegate
spec:
  selector: { app: oncegate }
  # An MCP session lives in one replica.
  sessionAffinity: ClientIP
  ports:
    - { port: 443, targetPort: 8470 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-reach-only-the-gate
spec:
  podSelector:
    matchLabels: { role: agent }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: oncegate }
      ports:
        - { protocol: TCP, port: 8470 }
    # Queries can carry data out. To close that too, drop this rule and use `hostAliases`.
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports:
        - { protocol: UDP, port: 53 }
        - { protocol: TCP, port: 53 }
