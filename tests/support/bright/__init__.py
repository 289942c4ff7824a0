"""A second task, made as docs/architecture.md describes: it marks the brightest pixels."""
