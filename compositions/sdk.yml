- include: base
- id: app-sdk
  name: app-sdk
