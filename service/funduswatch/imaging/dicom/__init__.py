"""DICOM in and out. Only `facts` may be imported eagerly: pydicom is slow to load."""
