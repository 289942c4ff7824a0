"""Model files and compiled forest kernels. Nothing here knows about eyes."""
