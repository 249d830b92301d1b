- id: base-agent
  group: true
  config:
    - id: system-prompt
      name: system-prompt
    - id: agent-loop
      name: agent-loop
    - id: agent-pool
      name: agent-pool
    - id: compaction-basic
      name: compaction-basic
    - id: tool-subagent
      name: tool-subagent
    - id: plan-mode
      name: plan-mode
    - id: session-title
      name: session-title
