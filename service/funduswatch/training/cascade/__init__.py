"""Fitting the `cascade` method."""
