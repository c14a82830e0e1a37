"""Many stacks with one set of settings."""
