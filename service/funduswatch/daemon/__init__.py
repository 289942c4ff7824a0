"""The service: one supervising loop, and threads for everything that can block."""
