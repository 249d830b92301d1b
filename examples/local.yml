# A small model on this machine, such as SmolLM2 under llama.cpp's server:
#   dsh --profile headless --patch examples/local.yml --session-id a "What is the capital of France?"
- id: llm-providers
  config:
    providers:
      local:
        api: openai-completions
        baseURL: !env [LOCAL_URL, "http://127.0.0.1:8080/v1"]
        models: [{id: smollm2, contextWindow: 8192}]
- id: agent-default-model
  config: {provider: local, model: smollm2, temperature: 0, maxTokens: 48}
# A model this small cannot use tools, and their definitions only confuse it.
- id: base-tools
  disabled: true
