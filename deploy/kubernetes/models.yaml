# The training Job writes here and every replica reads, so the storage must be shared between nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sartor-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
