"""Fit and score the model that tells arteries from veins."""
