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
      - entities.md
      - retrieval.md
      - profiles.md
      - graph.md
      - spaces.md
      - extraction.md
      - consolidation.md
      - erasure.md
      - pruning.md
      - proofs.md
      - durability.md
  - Reference:
      - Python API: api.md
      - cli.md
      - Data in and out:
          - importing.md
          - tables.md
          - mem0.md
          - fleet.md
      - Serving:
          - server.md
          - tenants.md
          - running-a-server.md
          - standby.md
          - processes.md
          - mcp.md
          - langgraph.md
          - explorer.md
      - Looking after a store:
          - operations.md
          - backup.md
          - verify.md
      - models.md
      - gpu.md
      - tuning.md
      - limits.md
      - performance.md
  - Internals:
      - architecture.md
      - vector-search.md
      - composed-embeddings.md
      - format.md
