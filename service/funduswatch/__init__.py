"""Retinal vessel segmentation for fundus photographs."""

__version__ = "0.1.0"
