# As keda.yaml, for a cluster that has prometheus-adapter with the rule in prometheus-adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vllm
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: vllm }
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: External
      external:
        metric:
          name: tokenweir_demand_replicas
          # A selector cannot hold a name with a slash. For such a model, match it in the adapter's rule instead.
          selector: { matchLabels: { model: my-model } }
        target: { type: AverageValue, averageValue: 700m }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
