- id: llm-providers
  config:
    providers:
      mock:
        api: anthropic-messages
        baseURL: !env SAMPLE_URL
        apiKeyEnv: SAMPLE_KEY
        models: [{id: m, contextWindow: 128000}]
