"""The fusion methods: each says how to measure focus and how to decide."""
