# The manual as a site: `mkdocs serve`, or `mkdocs build`. Any warning, such as a broken link, fails the build.
site_name: dsh
site_description: A plugin kernel with atomic hot reload, and an agent harness built on it
site_dir: build/site
strict: true
hooks: [scripts/manual/hooks.py]
watch: [README.md]
extra_css: [site.css]

theme:
  name: material
  font: false  # the site asks nothing of any other host
  features: [navigation.sections, navigation.tabs, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

markdown_extensions:
  - def_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            filters: ["!^_", "!^test_", "!^swapcase$", "^__(call|getitem)__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Overview: index.md
      - why.md
      - tutorial.md
      - glossary.md
  - Assemble:
      - compositions.md
      - builds.md
      - cli.md
      - inspector.md
      - observability.md
      - postgres.md
      - fleet.md
      - fleet-operations.md
  - Write plugins:
      - The kernel:
          - kernel.md
          - hot-reload.md
          - hosts.md
          - apps.md
          - testing.md
      - The harness:
          - writing-tools.md
          - extending.md
          - models.md
          - conversation.md
  - Embed:
      - embedding.md
      - sdk.md
  - Use the agent:
      - Front ends:
          - chat.md
          - headless.md
          - web.md
          - editors.md
          - pi.md
      - Daily work:
          - commands.md
          - undo.md
          - sessions.md
          - sandbox.md
          - projects.md
          - skills.md
          - from-dsh.md
      - Models:
          - providers.md
          - credentials.md
      - What it can do:
          - agent.md
          - tools.md
          - mcp.md
          - scripts.md
          - goals.md
  - Reference:
      - reference/rows.md
      - reference/plugins.md
      - reference/commands.md
      - reference/providers.md
      - reference/sandbox.md
      - reference/sdk.md
      - log-format.md
      - reference/api.md
  - Work on dsh:
      - architecture.md
      - development.md
      - performance.md
