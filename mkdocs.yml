site_name: evorl-ext
site_description: Reinforcement learning with populations, in JAX.
use_directory_urls: false # so that the pages also open from a folder
hooks: [scripts/site_hooks.py]
watch: [evorl_ext, examples, CHANGELOG.md]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
not_in_nav: /files/
theme:
  name: material
  font: false # the site loads nothing from the network
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette: {primary: blue grey}
extra: {generator: false}
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members: false
            members_order: source
            docstring_section_style: list
            docstring_options: {warnings: false, returns_multiple_items: false}
nav:
  - Home: index.md
  - tutorial.md
  - Bring a simulator:
      - gymnasium.md
      - simulators.md
      - spaces.md
      - goals-and-memory.md
      - objectives.md
  - Bring data:
      - data.md
      - logs.md
      - start-from.md
  - Work with runs:
      - python.md
      - Studies: studies.md
      - outputs.md
      - resume.md
      - scaling.md
      - did-not-learn.md
      - from-sb3.md
  - Extend it:
      - own-parts.md
      - add-an-agent.md
      - own-loop.md
  - How it works:
      - auto.md
      - pbt.md
      - neuroevolution.md
      - Agents: [agents.md, agents/sac.md, agents/ppo.md, agents/rebrac.md, agents/iql.md, agents/bc.md, agents/portfolio.md]
  - Reference:
      - runs.md
      - config-keys.md
      - api.md
      - glossary.md
      - Changelog: files/CHANGELOG.md
  - Measurements:
      - benchmarks.md
      - results.md
      - speed.md
  - For contributors:
      - contributing.md
      - architecture.md
