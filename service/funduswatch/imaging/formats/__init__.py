"""One small reader for each file format, all of one shape: `read(data) -> Raster`."""
