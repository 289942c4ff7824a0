"""What `import funduswatch` offers: the pipeline on a user's own files and arrays."""
