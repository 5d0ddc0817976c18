site_name: Towline
site_description: A job queue for Python that lives in your application's own database.
use_directory_urls: false

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  logo: _site/logo.svg
  favicon: _site/logo.svg
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      accent: blue
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      accent: blue
      toggle: { icon: material/weather-sunny, name: Switch to light }
extra:
  generator: false
extra_css: [_site/style.css]

hooks: [docs/_site/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Coming from Celery: celery.md
      - Rewriting tasks: rewriting.md
      - Compared with others: comparison.md
  - Write jobs:
      - Tasks: tasks.md
      - The client: client.md
      - Transactions: transactions.md
      - Chains and blockers: chains.md
      - Durable functions: durable.md
      - People and webhooks: waiting.md
      - Live output: live.md
      - Limits, rates and fairness: flow.md
      - Batches: batches.md
      - Schedules: schedules.md
      - Repairing and debugging: repairing.md
      - Middleware: middleware.md
      - Testing: testing.md
      - Django: django.md
      - Alembic: alembic.md
  - Run them:
      - Workers: workers.md
      - Processes: processes.md
      - Stores: stores.md
      - Redis and Valkey: redis.md
      - Deploying: deploying.md
      - Upgrades: upgrades.md
      - Rehearsing a deployment: catalog.md
  - Watch them:
      - Dashboard and HTTP API: web.md
      - Monitoring: observability.md
  - Reference:
      - Python API: reference.md
      - Command line: cli.md
      - Configuration: configuration.md
      - Events and logging: events.md
      - The stored format: format.md
  - Background:
      - Reliability: reliability.md
      - Performance: performance.md
      - Benchmark tables: performance-tables.md
      - Architecture: architecture.md
