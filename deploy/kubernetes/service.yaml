apiVersion: v1
kind: Service
metadata:
  name: word-count
spec:
  clusterIP: None
  # A worker is ready only once it reaches the others, so their names must resolve before that.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: word-count
  ports:
    - {name: workers, port: 6700}
    - {name: monitor, port: 9100}
