- include: base
- id: app-acp
  name: app-acp
