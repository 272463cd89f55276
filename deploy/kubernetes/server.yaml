apiVersion: apps/v1
kind: Deployment
metadata:
  name: sartor
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/component: server}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  minReadySeconds: 5
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or the Service would set SARTOR_PORT and the like
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 55  # preStop, --notice and --grace, and some slack
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: server}
      containers:
        - name: server
          image: sartor:0.3.0
          # During the notice, each HTTP answer tells its client to connect anew.
          args: [serve, /models, --log-format, json, --notice, "10"]
          env:
            - name: SARTOR_TOKEN
              valueFrom:
                secretKeyRef: {name: sartor-token, key: token}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
          # gRPC health says NOT_SERVING until there is a model, which a restart would not cure.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          # Keep serving until every client knows another replica. gRPC looks a name up again at
          # most every 30 s.
          lifecycle:
            preStop:
              sleep: {seconds: 35}
          # A busy worker uses one core. It asks for less, so that a small node has room for old
          # and new replicas and the Jobs together. A CPU limit would only add throttling.
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: sartor-models}
        - name: tmp
          emptyDir: {}
