"""Focal stacks whose all-in-focus image and heights are known."""

from .lens import Objective
from .optics import Scene, Surface, photograph
from .scenes import SCENES, simulate

__all__ = ["SCENES", "Objective", "Scene", "Surface", "photograph", "simulate"]
