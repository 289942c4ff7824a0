"""What is found in a photograph: the field of view, and one package for each task of a model."""
