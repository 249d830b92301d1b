# A patch: `dsh --patch terminals` adds the terminal_* tools, for REPLs and debuggers.
- {id: tool-terminal, name: tool-terminal}
