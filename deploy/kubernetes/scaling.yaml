apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sartor
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sartor}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 700m}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sartor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # replicas that await a model must not block a drain
  selector:
    matchLabels: {app.kubernetes.io/component: server}
