"""Focal stacks whose all-in-focus image and heights are known."""

from .optics import Scene, Surface, photograph
from .scenes import SCENES, simulate

__all__ = ["SCENES", "Scene", "Surface", "photograph", "simulate"]
