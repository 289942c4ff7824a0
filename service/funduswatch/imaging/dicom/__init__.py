"""DICOM in and out. Only `metadata` may be imported eagerly, because pydicom is slow to load."""
