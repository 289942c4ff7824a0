"""One photograph from start to finish: bytes in, output files and metadata out."""
