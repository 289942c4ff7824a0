"""What staff see: result folders and notices, each appearing whole or not at all."""
