# `dsh worker`: runs the turns that clients with the patch `fleet` submit.
- requires: ["dsh-py[fleet]"]
- include: base
- include: postgres
- include: ./fleet/temporal.yml
- {id: fleet-worker, name: fleet-worker}
- {id: tool-schedule, name: tool-schedule}
