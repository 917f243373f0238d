# Headless, so that its name gives every ready engine's address and the gateway chooses between them.
apiVersion: v1
kind: Service
metadata:
  name: engines
spec:
  clusterIP: None
  selector:
    app: vllm # Your engines' pods.
  ports:
    - { name: http, port: 8000 }
