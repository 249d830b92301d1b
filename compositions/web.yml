- include: base
- id: web-ui
  group: true
  config:
    - id: inspector
      name: app-web-inspector
      config: {listen: false}
    - id: web-chat
      name: app-web-chat
    - id: app-web
      name: app-web
