# opserve on Kubernetes. Set the image first. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: opserve
spec:
  selector:
    matchLabels: {app: opserve}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: opserve}
    spec:
      # Or the Service below would set OPSERVE_PORT=tcp://..., which the server reads as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 70 # more than --drain-delay and --drain-timeout together
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001 # most ReadWriteMany drivers ignore this: see "Kubernetes" in docs/deployment.md
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: opserve
          image: opserve:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: OPSERVE_DRAIN_DELAY, value: "5"}
            - {name: OPSERVE_STORE, value: /store}
            - {name: OPSERVE_SCRATCH, value: /scratch}
            - {name: OPSERVE_SCRATCH_QUOTA, value: 16GiB}
            - name: OPSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: opserve, key: api-key}
          # Any other setting, such as OPSERVE_DATA=s3://bucket/prefix or OPSERVE_ROOT_PATH, and the AWS_* keys.
          envFrom:
            - configMapRef: {name: opserve, optional: true}
            - secretRef: {name: opserve-s3, optional: true}
          # --threads defaults to the CPU limit, and --memory to half of the memory limit.
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {cpu: "2", memory: 3Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 1
            failureThreshold: 180 # on another kind of CPU than the image was built on, it compiles its kernels
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /store}
            - {name: scratch, mountPath: /scratch}
            - {name: tmp, mountPath: /tmp} # --workers keeps its shared metrics there
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: opserve-store}
        - name: scratch
          emptyDir: {sizeLimit: 20Gi} # more than --scratch-quota
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: opserve
spec:
  selector: {app: opserve}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: opserve}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # Of the one CPU that is requested: small requests run on the event loop, which cannot use a second.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: opserve-store
spec:
  accessModes: [ReadWriteMany] # every replica must see every upload
  resources:
    requests:
      storage: 20Gi # more than --store-quota
