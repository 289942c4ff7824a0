"""The field of view and the vessel segmentation methods: arrays in, arrays out."""
