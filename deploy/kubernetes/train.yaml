# Trains aside, and publishes only a model that passes the gate and is not clearly worse.
apiVersion: batch/v1
kind: Job
metadata:
  name: sartor-train
spec:
  backoffLimit: 2
  podFailurePolicy:  # trying again would change neither of these
    rules:
      - action: FailJob
        onExitCodes: {containerName: check-claim, operator: In, values: [1]}
      - action: FailJob
        onExitCodes: {containerName: publish, operator: In, values: [1]}
  template:
    metadata:
      labels: {app.kubernetes.io/component: train}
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
        - name: check-claim
          image: sartor:0.3.0
          # Shared storage often ignores fsGroup, and that should show before the training.
          command:
            - sh
            - -c
            - test -w /models || { echo "Make the claim sartor-models writable by user 10001"; exit 1; }
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {memory: 64Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
        - name: train
          image: sartor-train:0.3.0
          args: [train, --out, /tmp/fashion-mnist.onnx]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext: *confined
          volumeMounts: *mounts
      containers:
        - name: publish
          image: sartor:0.3.0
          args: [publish, /tmp/fashion-mnist.onnx, /models, --gate-data, fashion-mnist, --min-accuracy, "0.842"]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: sartor-models}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
