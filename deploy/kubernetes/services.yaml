# One address, for HTTP and for gRPC clients that hold a single connection.
apiVersion: v1
kind: Service
metadata:
  name: sartor
spec:
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8000, targetPort: http}
---
# The address of every ready replica, for clients that spread their streams, as Sartor's does.
apiVersion: v1
kind: Service
metadata:
  name: sartor-headless
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8000, targetPort: http}
