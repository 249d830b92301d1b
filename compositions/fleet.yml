# A patch: this process's turns run on a fleet's workers.
- requires: ["dsh-py[fleet]"]
- include: postgres
- include: ./fleet/temporal.yml
- {id: agent-pool, disabled: true}
- {id: fleet-agents, name: fleet-agents}
