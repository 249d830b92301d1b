- version: 1
- include: headless
- {id: tool-web, disabled: true}
- id: approval
  config: !replace {policy: !env [SAMPLE_POLICY, never]}
- id: extras
  group: true
  isolate: {sessions: true}
  intercept: {llm: {note: sample}}
  config:
    - {id: archive, name: session-persistence-jsonl, config: {root: !!js dshHomePath('archive')}}
- id: extras
  insert:
    - {id: second-todo, name: "dsh_tools.todo:todo", inject: [tools], disabled: true}
