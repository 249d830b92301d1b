# `dsh worker`: runs the turns that clients with the patch `fleet` submit.
- include: base
- include: postgres
- include: ./fleet/temporal.yml
- {id: fleet-worker, name: fleet-worker}
- {id: tool-schedule, name: tool-schedule}
