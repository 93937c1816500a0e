apiVersion: v1
kind: Pod
metadata:
  name: server
  labels: {app: server}
spec:
  containers:
    - name: main
      image: mirror.test/pause:test
      command: [sh, -c, "echo hello >/tmp/index.html && httpd -h /tmp && exec /idle"]
---
apiVersion: v1
kind: Pod
metadata:
  name: friend
  labels: {app: friend}
spec:
  containers: [{name: main, image: "mirror.test/pause:test"}]
---
apiVersion: v1
kind: Pod
metadata: {name: stranger}
spec:
  containers: [{name: main, image: "mirror.test/pause:test"}]
