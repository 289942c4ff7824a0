"""Finding the files in the incoming folder, and reading them once they have settled."""
