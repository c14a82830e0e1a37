"""Panels, controls and forms that several widgets share."""
