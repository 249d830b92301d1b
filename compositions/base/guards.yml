- id: base-guards
  group: true
  config:
    - id: permission
      name: permission-presets
    - id: sandbox-policy
      name: sandbox-policy
      config:
        mode: !env [DSH_PERMISSION_MODE, null]
    - id: sandbox
      name: sandbox-local
    - id: approval
      name: user-approval
