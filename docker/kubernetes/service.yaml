apiVersion: v1
kind: Service
metadata:
  name: mayhold
  labels:
    app.kubernetes.io/name: mayhold
spec:
  selector:
    app.kubernetes.io/name: mayhold
    # A further pod would be a separate server, whose checks deny what was added to this one.
    statefulset.kubernetes.io/pod-name: mayhold-0
  ports:
    - name: redis
      port: 6379
      targetPort: redis
---
# Gives the pod its DNS name, and lets Prometheus find it while it loads too.
apiVersion: v1
kind: Service
metadata:
  name: mayhold-headless
  labels:
    app.kubernetes.io/name: mayhold
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: mayhold
  ports:
    - name: metrics
      port: 9379
      targetPort: metrics
