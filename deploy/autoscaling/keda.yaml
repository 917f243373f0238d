# Scales the engines to the query over the threshold, so that demand fills 70% of their capacity.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: vllm
spec:
  scaleTargetRef:
    name: vllm # Your engines' Deployment.
  # Not 0: capacity is learned from running engines.
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # An engine takes minutes to start, so one is given up slowly.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - { type: Pods, value: 1, periodSeconds: 120 }
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # Each gateway reports for the whole fleet, so they are averaged and not summed.
        query: avg(tokenweir_demand_replicas{model="my-model"})
        threshold: "0.7"
        # A missing series must not read as no demand.
        ignoreNullValues: "false"
