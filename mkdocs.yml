site_name: casstore
site_dir: build/site
strict: true
use_directory_urls: false # so that the built site also opens from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: __pycache__/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: index.md
  - install.md
  - tutorial.md
  - choosing.md
  - Recipes:
      - recipes/streaming.md
      - recipes/retries.md
      - recipes/approvals.md
      - recipes/payments.md
      - recipes/changing-code.md
      - recipes/snapshots.md
      - recipes/folders.md
      - recipes/secrets.md
      - recipes/erasure.md
      - recipes/web-server.md
      - recipes/postgres.md
      - recipes/backups.md
      - recipes/freeing-space.md
  - Frameworks:
      - frameworks/model-sdks.md
      - frameworks/langgraph.md
      - frameworks/langchain.md
      - frameworks/pydantic-ai.md
      - frameworks/openai-agents.md
      - frameworks/agent-framework.md
  - Reference:
      - reference/replay.md
      - reference/values.md
      - reference/storage.md
      - reference/contracts.md
      - reference/security.md
      - reference/cli.md
      - reference/viewer.md
      - reference/glossary.md
  - API:
      - reference/api/index.md
      - reference/api/store.md
      - reference/api/recording.md
      - reference/api/values.md
      - reference/api/secrets.md
      - reference/api/reports.md
      - reference/api/errors.md
      - reference/api/http.md
      - reference/api/langgraph.md
      - reference/api/langchain.md
      - reference/api/pydantic-ai.md
      - reference/api/openai-agents.md
      - reference/api/agent-framework.md
      - reference/api/backends.md
  - Internals:
      - internals/architecture.md
      - internals/format.md
      - internals/backends.md
      - internals/directory.md
      - internals/postgres.md
      - internals/contracts.md
      - internals/benchmarks.md
      - internals/development.md
