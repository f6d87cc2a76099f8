apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mayhold
  labels:
    app.kubernetes.io/name: mayhold
spec:
  serviceName: mayhold-headless
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mayhold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mayhold
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # With appendonly no, stopping takes a snapshot.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mayhold
          image: mayhold
          args: [/etc/mayhold/config/mayhold.conf]
          env:
            # The image's own value has no IPv6, and would override the file.
            - name: MAYHOLD_BIND
              value: "* -::*"
          ports:
            - name: redis
              containerPort: 6379
            - name: metrics
              containerPort: 9379
          # The probes need no login. /live also passes while the data load and while the disk is
          # full, which a restart would not cure.
          startupProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          resources:
            requests: { cpu: "1", memory: 4Gi }
            # maxmemory follows this limit.
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/mayhold/config, readOnly: true }
            # Without subPath, so that a changed Secret arrives, and SIGHUP can reload it.
            - { name: secrets, mountPath: /etc/mayhold/secrets, readOnly: true }
      volumes:
        - name: config
          configMap: { name: mayhold }
        - name: secrets
          secret: { secretName: mayhold, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # At least three times maxmemory, for two snapshots and the log.
          requests: { storage: 10Gi }
