version: 1
refs:
  SAMPLE_KEY: sk-sample-key
records:
  llm-pi-ai/github-copilot:
    kind: grant
    payload:
      refresh: sample-refresh
      access: sample-access
      expires: 4102444800000
