# A patch: `dsh --patch persistent-bash` makes `bash` one shell that keeps its folder and variables.
- {id: tool-bash-persistent, name: tool-bash-persistent}
