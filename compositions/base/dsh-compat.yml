# How files written for DeepSeek Harness 0.2.1 are read. docs/compositions.md explains each key.
- compat:
    product: DSH
    prefixes: ["@deepseek-ai/dsh-", "@deepseek-ai/"]
    language: JavaScript
    scripts: ["@*", "dsh-*", "cordis-*", "*.js", "*.mjs", "*.cjs", "*.ts", "file://*"]

    ids:
      llm-pi-ai: llm-providers
      shell: bash-sandbox

    names:
      agent-default-model: agent-default-model
      agent-instructions: agent-instructions
      attachment-local: attachment-local
      bash-sandbox: bash-sandbox
      compaction-basic: compaction-basic
      credentials-local: credentials
      goal: goal
      hooks-claude-code: hooks-claude-code
      llm-deepseek-api-key: llm-deepseek
      llm-pi-ai: llm-providers
      mcp-client: mcp-client
      permission-presets: permission-presets
      plan-mode: plan-mode
      ptc-runtime: ptc-runtime
      repeat-tool-reminder: repeat-tool-reminder
      sandbox-local: sandbox-local
      sandbox-policy: sandbox-policy
      session-persistence-jsonl: session-persistence-jsonl
      skill-filesystem: skill-filesystem
      tool-ask-user: tool-ask-user
      tool-bash: tool-bash
      tool-bash-persistent: tool-bash-persistent
      tool-fs: tool-fs
      tool-fs-search: tool-fs-search
      tool-goal: tool-goal
      tool-jobs: tool-jobs
      tool-skill: tool-skill
      tool-subagent: tool-subagent
      tool-terminal: tool-terminal
      tool-todo: tool-todo
      tool-web: tool-web
      tool-workflow: tool-workflow
      tool-working-directory: tool-working-directory
      user-approval: user-approval
      web-search-deepseek: web-search-deepseek
      workflow-ptc: workflow-ptc

    switches:
      fs-sandbox: tool-fs
      jobs: tool-jobs
      skill: tool-skill
      subagent: tool-subagent
      subagent-spawn-in-process: tool-subagent
      subprocess: tool-bash
      user-questions: tool-ask-user
      web: tool-web
      web-fetch-http: tool-web

    absent: [
      # The runtime's own plumbing
      agent, agent-preset*, agent-tool-presentation, api-*, authorization, command-compact,
      command-feedback, config-editor, cordis-*, filesystem, fs-observation-policy, hmr, otel, persona,
      plugin-*, preset-*, remote-access, session, session-checkpoint-policy, session-projection*,
      session-query-sqlite, sessions, settings, shell-env, spill-local, storage*, timeout-policy, timer,
      token-meter, typert*,
      # DeepSeek's account services and telemetry
      deepseek-account, deepseek-llm-api-extensions, desktop-product-telemetry, llm-deepseek-account,
      product-analytics, session-log-*, session-telemetry-otel, web-deepseek-api,
      # Tools and agent features
      image-offload, persistent-*, pty, pwsh-sandbox,
      schedule, session-title-llm, skill-office, subagent-fork-in-process, subagent-model-selection-settings,
      terminal*, time-context, tool-cordis, tool-plugin-manager, tool-present,
      tool-pwsh*, tool-result-pruner, tool-schedule, tool-subagent-control*, tool-subagent-fork,
      tool-subagent-list-agents,
      # What the patches goals, workflows, persistent-bash and working-directory add
      command-goal, goal*, tool-bash-persistent, tool-goal, tool-workflow, tool-working-directory, workflow-ptc,
      working-directory,
      # Front ends
      account-controller, acp, acp-app-startup, client-*, connection, directory-picker, file-reference-local,
      file-upload, harness-dev-context, headless-runner, headless-startup, host-*, job-controller, locale,
      message-feedback, modules, office-to-pdf, open-in-app, resources, sdk-app-startup, sdk-jsonrpc-server,
      session-controller, session-reference, session-stats, session-turn-outline, settings-controller, shortcuts,
      ui-*, web-runtime, web-startup, webserver, workspace*,
    ]

    keys:
      agent-loop: [agents]
      credentials: [debounceMs, dshHome, path, watch]
      permission-presets: [presets.*.description, presets.*.name]
      web-search-deepseek: [apiKey, apiVersion, maxTokens]
      bash-sandbox: [graceMs, maxSpillBytes]
      llm-deepseek: [
        fileExpiresAfterSeconds, fileQuotaCleanupBatch, fileRefreshMarginSeconds, filesApiTimeoutMs,
        imageOffloadByteQuantum, imageOffloadCountQuantum, inlineImageOffloadByteQuantum, maxImagesPerRequest,
        maxInlineRequestImageBytes, maxRequestFilesBytes, models.*.imageMaxBytes, models.*.imagePixelBudget,
        models.*.systemPromptUpdate, models.*.toolUpdate,
      ]
      llm-providers: [
        providers.*.compat.allowEmptySignature, providers.*.compat.chatTemplateArgs,
        providers.*.compat.chatTemplateKwargs, providers.*.compat.requiresThinkingAsText,
        providers.*.compat.supportsFinishReason, providers.*.compat.supportsMaxOutputTokens,
        providers.*.compat.supportsStrictTools, providers.*.compat.supportsThinkingTokenBudget,
        providers.*.compat.vllmPriority, providers.*.models.*.reasoning,
        providers.*.maxRequestImageBytes, providers.*.requestImageMaxBytes, providers.*.requestImagePixelBudget,
        providers.*.websocketConnectTimeoutMs, providers.*.transport=websocket*,
        providers.*.thinkingFormat=ant-ling, providers.*.thinkingFormat=baseten,
        providers.*.thinkingFormat=chat-template, providers.*.thinkingFormat=string-thinking,
      ]
      plan-mode: [section]
      session-persistence-jsonl: [listConcurrency]
      session-title: [fallbackMaxBytes, fallbackMaxWords, maxTitleBytes]
      skill-filesystem: [
        bundledSkillDir, providerName, watchFollowSymlinks, watchMaxProjects, watchPollIntervalMs,
        watchStabilityThresholdMs, watchUsePolling,
      ]
      tool-bash: [enableRunInBackground]
      tool-fs: [edit, read, readImage, readLimit, readMaxBytes, readMaxLineLength, readStreamMinSize, write]
      tool-fs-search: [
        globMaxResults, graceMs, grepMaxLineBytes, grepMaxMatches, rawOutputMaxBytes, sampleOverCapGlobResults,
        searchMetaMaxBytes, stderrMaxBytes, timeoutMs,
      ]
      tool-jobs: [maxConsecutiveWakes]
      tool-skill: [catalogDescriptionMaxLength]
      tool-subagent: [
        agentOptions, agentPreset, allowedAgentPresets, maxDepth=provider-managed, modelSelectionSettings, provider,
      ]
      tool-todo: [allowParallelInProgress]
      tool-web: [
        fetch, fetchMaxOutputChars, fetchTimeoutMs, search, searchMaxQueries, searchMaxResults, searchTimeoutMs,
      ]

    restrictions:
      hooks-codex: Move the hooks to a `hooks-shell` row, or disable this one.
      tool-bash.enableRunInBackground: Remove the key, and disable the row `tool-bash` if commands must not linger.
      tool-fs.edit: &deny Remove the key, and list the tool under `hide` in the row `tools`.
      tool-fs.read: *deny
      tool-fs.readImage: *deny
      tool-fs.write: *deny
      tool-web.fetch: *deny
      tool-web.search: *deny
      tool-subagent.agentPreset: &tools Remove the key, and name the subagent's tools under `tools`.
      tool-subagent.allowedAgentPresets: *tools
      subagent.maxDepth: Remove the key, and disable the row `tool-subagent`.
      web.fetchProvider: *deny
      web.searchProvider: *deny
      agent-preset-registry.default: &rows Remove the key, and disable the rows of the tools that the preset lacks.
      agent-preset-registry.selectedDefault: *rows
      preset-standard.plugins: *rows

    harmless: [
      "subagent.maxDepth=[1-9]*", web.fetchProvider=http, web.searchProvider=deepseek-official,
      agent-preset-registry.*=standard, agent-preset-registry.*=ptc, agent-preset-registry.*=cordis,
    ]

    implied:
      sandbox-policy.mode=read-only: [workspaceRoot]
