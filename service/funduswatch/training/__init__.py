"""Fit models on labelled photographs, and score them."""
