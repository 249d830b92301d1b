- id: base-tools
  group: true
  config:
    - {id: tools, name: tools, config: {mode: !env [DSH_TOOLS_MODE, native]}}
    - {id: spill-policy, name: spill-policy}
    - {id: bash-sandbox, name: bash-sandbox}
    - {id: tool-bash, name: tool-bash}
    - {id: tool-jobs, name: tool-jobs}
    - {id: attachment-local, name: attachment-local}
    - {id: tool-fs, name: tool-fs}
    - {id: tool-fs-search, name: tool-fs-search}
    - {id: tool-todo, name: tool-todo}
    - {id: tool-ask-user, name: tool-ask-user}
    - {id: repeat-tool-reminder, name: repeat-tool-reminder}
    - {id: tool-web, name: tool-web}
    - {id: web-search-deepseek, name: web-search-deepseek}
    - {id: mcp-resources, name: mcp-resources}
