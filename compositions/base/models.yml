- id: base-models
  group: true
  config:
    - {id: credentials, name: credentials}
    - {id: llm, name: llm}
    - {id: llm-retry, name: llm-retry}
    - {id: agent-default-model, name: agent-default-model}
    - {id: llm-deepseek, name: llm-deepseek}
    - {id: llm-providers, name: llm-providers}
