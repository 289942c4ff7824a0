"""`cascade`: boosted forests in stages, on features that turn with the vessel."""
