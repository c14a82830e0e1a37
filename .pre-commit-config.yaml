# The quick part of .ci/run. ruff takes its rules from pyproject.toml.
repos:
  - repo: local
    hooks:
      - id: large-files
        name: no large files outside sample_data
        entry: check-added-large-files --enforce-all --maxkb=1000
        language: python
        additional_dependencies: [pre-commit-hooks]
        exclude: ^sample_data/
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: [ruff]
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: [ruff]
        types_or: [python, pyi, markdown]
