# The Secret `sartor-token` is not here: create it yourself, as docs/deployment.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sartor
labels:
  - pairs: {app.kubernetes.io/name: sartor}
    includeSelectors: true
resources:
  - namespace.yaml
  - models.yaml
  - server.yaml
  - services.yaml
  - scaling.yaml
  - train.yaml
  - evaluate.yaml
