"""Tell arteries from veins along the centre lines of a vessel mask."""
