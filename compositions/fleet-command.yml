# `dsh fleet dev` and `dsh fleet status`. The second turns the group on.
- {id: app-fleet, name: app-fleet}
- id: fleet-engines
  group: true
  disabled: true
  isolate: {sessions: true}  # a build has a store of its own
  config:
    - {id: session-persistence-postgres, name: session-persistence-postgres}
    - include: ./fleet/temporal.yml
