"""One image, start to finish: bytes in, output files and facts out."""
