apiVersion: batch/v1
kind: Job
metadata:
  name: sartor-train
spec:
  backoffLimit: 2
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
      containers:
        - name: train
          image: sartor-train:0.1.0
          args: [train, --out, /models/fashion-mnist.onnx]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: sartor-models}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
