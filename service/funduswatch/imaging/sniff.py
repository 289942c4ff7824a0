"""Tell a file's format from its first bytes, because its name may be wrong or have no ending."""

import re

_SIGNATURES = {
    # First, because a DICOM preamble may itself begin with another format's signature.
    "DICOM": rb".{128}DICM",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "camera RAW": rb"II\*\0.{4}CR\x02|IIR[OS]|IIU\0|FUJIFILMCCD-RAW|.{4}ftypcrx ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[2356](?:\s+[\d#]|#|\s*\Z)",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF.{4}WEBP",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "HEIF": rb".{4}ftyp(?:hei[cx]|mif1|avif)",
    "JPEG XL": rb"\0\0\0\x0cJXL \r\n\x87\n",
    "PDF": rb"%PDF-",
}
# With no preamble, the file starts with an early element of group 2 or 8, and then either the
# letters of a value representation or a short length.
_BARE_DICOM = rb"[\x02\x08]\0[\0-\x20]\0(?:UL|OB|UI|CS|DA|TM|SH|.\0\0\0)"

_PATTERNS = [
    (name, re.compile(signature, re.DOTALL))
    for name, signature in [*_SIGNATURES.items(), ("DICOM", _BARE_DICOM)]
]


def sniff(data: bytes) -> str | None:
    """The name of the format that `data` begins like, or None."""
    return next((name for name, pattern in _PATTERNS if pattern.match(data)), None)
