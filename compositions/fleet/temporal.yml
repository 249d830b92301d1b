- id: temporal
  name: temporal
  config:
    address: !env [TEMPORAL_ADDRESS]
    namespace: !env [TEMPORAL_NAMESPACE]
    apiKey: !env [TEMPORAL_API_KEY]
    taskQueue: !env [DSH_TASK_QUEUE]
