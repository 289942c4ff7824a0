"""Quality scores and vessel measurements: pure functions of arrays."""
