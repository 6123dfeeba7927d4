# perfd on every node. Set the image to where you have pushed that of `make image`.
# docs/security.md gives the reason for each right.
apiVersion: v1
kind: Namespace
metadata:
  name: perfd
  labels:
    # The only level that admits hostPID and hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perfd
  namespace: perfd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: perfd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: perfd
      annotations:
        # The default profile hides the host's processes. From Kubernetes 1.30 this is also
        # securityContext.appArmorProfile.
        container.apparmor.security.beta.kubernetes.io/perfd: unconfined
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: perfd
          image: localhost/perfd:0.2.0
          # Any key of perfd.conf(5) can be set in this way.
          command: [perfd, --set, Storage.HostName=$(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: true # Kubernetes refuses false beside SYS_ADMIN
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # On Linux 5.10 add SYS_RESOURCE, since BPF maps count as locked memory there.
              add: [SYS_ADMIN, IPC_LOCK, SYSLOG, SYS_PTRACE, DAC_READ_SEARCH, SETUID, SETGID, KILL]
          volumeMounts:
            - {name: history, mountPath: /var/lib/perfd}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: socket, mountPath: /run/perfd}
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - name: history
          hostPath: {path: /var/lib/perfd, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: socket
          emptyDir: {}
        - name: scratch
          emptyDir: {}
