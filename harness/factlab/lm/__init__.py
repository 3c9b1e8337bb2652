"""Language models: loading them, and reading their answers quickly."""
