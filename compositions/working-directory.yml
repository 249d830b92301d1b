# A patch: `dsh --patch working-directory` lets the model move its current folder.
- {id: tool-working-directory, name: tool-working-directory}
