# A patch: the tool `workflow`. It needs the extra `code`.
- {id: workflow-ptc, name: workflow-ptc}
- {id: tool-workflow, name: tool-workflow}
