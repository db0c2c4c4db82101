# A cluster for the dask operator, with mutual TLS. Put your image in place of YOUR_REGISTRY/streamreg, then:
#
#   cluster/tls/certificates.sh tls
#   for role in scheduler worker; do
#     kubectl create secret generic streamreg-$role \
#       --from-file=tls/ca.pem --from-file=cert.pem=tls/$role.pem --from-file=key.pem=tls/$role.key
#   done
#   kubectl apply -f cluster/kubernetes/cluster.yaml
#   kubectl port-forward service/streamreg-scheduler 8786 &
#   streamreg fit s3://bucket/trips/ --target fare -o s3://bucket/fare.streamreg --detach \
#     --scheduler tls://127.0.0.1:8786 --tls-ca-file tls/ca.pem --tls-cert tls/client.pem --tls-key tls/client.key
#
# The operator scales down through the scheduler's web API, which has no login and so stays on loopback here.
# To shrink the cluster, delete it and apply it again.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: streamreg
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: YOUR_REGISTRY/streamreg
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
            - --dashboard-address=127.0.0.1:8787
          env:
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: streamreg-scheduler}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: streamreg
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: YOUR_REGISTRY/streamreg
          args:
            - dask
            - worker
            - tls://streamreg-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --protocol=tls
            - --nthreads=2
            - --memory-limit=2GiB
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
          envFrom:
            # Keys for the object store, unless the pods have an identity of their own.
            - secretRef: {name: streamreg-storage, optional: true}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: streamreg-worker}
