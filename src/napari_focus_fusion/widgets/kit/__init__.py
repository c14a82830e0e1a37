"""Panels, background tasks and plots."""
