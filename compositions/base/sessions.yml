- id: base-sessions
  group: true
  config:
    - id: session-persistence-jsonl
      name: session-persistence-jsonl
