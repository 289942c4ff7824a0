"""Fitting and scoring of the landmarks model."""
