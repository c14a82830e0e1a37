"""From files and samples to layers."""
