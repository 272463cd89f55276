# Measures the live model over the wire. The gate that protects callers is in train.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: sartor-evaluate
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app.kubernetes.io/component: evaluate}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: await-server
          image: sartor:0.3.0
          command: [sh, -c, "until sartor health --target sartor-headless:50051; do sleep 2; done"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: evaluate
          image: sartor:0.3.0
          args: [evaluate, --target, "sartor-headless:50051", --min-accuracy, "0.842"]
          env:
            - name: SARTOR_TOKEN
              valueFrom:
                secretKeyRef: {name: sartor-token, key: token}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {}
