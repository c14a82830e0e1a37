"""Scores of a fused image, against its sources or against a reference."""

from .scoring import METRICS, Metric, evaluate, quality_map

__all__ = ["METRICS", "Metric", "evaluate", "quality_map"]
