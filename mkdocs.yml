site_name: WorldDB
strict: true
hooks: [tools/site_links.py]
theme:
  name: material
  # The site fetches nothing from elsewhere.
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Start here:
      - index.md
      - guide.md
      - glossary.md
  - For each user:
      - for-assistants.md
      - for-servers.md
      - for-robots.md
      - for-batch-jobs.md
  - Concepts:
      - facts.md
      - retrieval.md
      - graph.md
      - consolidation.md
      - erasure.md
      - proofs.md
  - Reference:
      - Interfaces:
          - api.md
          - cli.md
          - server.md
          - integrations.md
      - Moving data:
          - importing.md
          - backup.md
          - fleet.md
      - Operating:
          - operations.md
          - running-a-server.md
          - models.md
          - gpu.md
          - tuning.md
      - Numbers:
          - limits.md
          - evaluation.md
          - performance.md
  - Internals:
      - architecture.md
      - format.md
