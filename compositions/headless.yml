- include: base
- id: app-headless
  name: app-headless
