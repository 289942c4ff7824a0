"""Runs the one worker function somewhere else than in the calling process."""
