# A coding agent on a small model on this machine, such as Granite 4.0 350M under llama.cpp's server:
#   llama-server --model granite-4.0-350m-q8.gguf --alias granite --jinja
#   dsh --patch examples/local.yml "In README.md, replace shiped with shipped."
# dsh asks the server for the size of its context window.
- id: llm-providers
  config:
    providers:
      llama.cpp:
        api: openai-completions
        baseURL: !env [LOCAL_URL, "http://127.0.0.1:8080/v1"]
        models: [{id: granite}]
- id: agent-default-model
  config: {provider: llama.cpp, model: granite, temperature: 0, maxTokens: 512}
# A small model does best with few tools to choose from, and a short prompt is quicker on a CPU.
- id: small-model
  name: agent-role
  config: {default: true, tools: [read, write, edit, glob, grep, bash], maxSteps: 20}
