"""The optic disc, the fovea, and which eye a photograph shows."""
