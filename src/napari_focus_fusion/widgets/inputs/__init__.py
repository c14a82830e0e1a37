"""From layers to a stack."""
