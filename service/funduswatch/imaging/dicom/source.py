"""Read a source DICOM file's elements in bounded time and memory, however it ends.

pydicom's `dcmread` inflates a deflated file whole, takes minutes over a tail of zeros, and returns
nothing of a header whose end is broken. So its elements are taken one at a time.
"""

import io
import logging
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag

from funduswatch.core.errors import ImageRefusedError
from funduswatch.core.reasons import Reason
from funduswatch.imaging.dicom.elements import text, values
from funduswatch.imaging.dicom.metadata import DicomMetadata, metadata_of
from funduswatch.imaging.limits import MAX_FILE_BYTES
from funduswatch.imaging.sniff import sniff

# Its messages quote the values that they complain of, patients' names among them.
logging.getLogger("pydicom").propagate = False

_Element = RawDataElement | DataElement

_PREAMBLE_BYTES = 132
_PATIENT_ID, _PIXEL_GROUP, _PIXEL_DATA = 0x0010_0020, 0x7FE0_0000, 0x7FE0_0010
_MAX_HEADER_BYTES = 64 << 20
# An element takes two or three reads, and a camera's header has a few hundred elements.
_MAX_HEADER_READS = 100_000
# Longer values are passed over. The longest that is needed is a palette, of 128 KiB.
_MAX_VALUE_BYTES = 1 << 18
# `catch_warnings` changes the whole process, so two threads must not be within it at once.
_WARNINGS_LOCK = threading.Lock()


def read_metadata(file: BinaryIO) -> DicomMetadata | None:
    """What a DICOM file's header says, whatever has become of its pixels.

    `file` is seekable, and is read from its start. The result is None if it is not DICOM, or if it
    breaks off before its patient id is whole. No content raises an error; a failed read does.
    """
    file.seek(0)
    if sniff(file.read(_PREAMBLE_BYTES)) != "DICOM":
        return None
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        return SourceFile(file).facts


class SourceFile:
    """A DICOM file, read up to its pixels or to where it breaks off.

    `header` holds only elements that are known to be whole, because another follows them.
    `fault` says why the pixels were not reached, and is None if they were.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.header = Dataset()
        self.header.file_meta = FileMetaDataset()
        self.fault: ImageRefusedError | None = None
        self._stream = _BoundedStream(file)
        self._last_tag = 0
        self._is_implicit, self._is_little_endian = False, True
        elements: list[_Element] = []
        try:
            self._read_file_meta()
            for element in self._elements(lambda tag: 0 < tag < _PIXEL_GROUP):
                elements.append(element)
        except ImageRefusedError as error:
            self.fault = error
        except Exception as error:  # pydicom has errors of many kinds for bad bytes.
            if isinstance(error, OSError) and error.errno:
                raise
            if not self._stream.has_ended:
                self.fault = ImageRefusedError(Reason.DAMAGED, "the DICOM's header cannot be read")
        if self.fault is None and self._last_tag < _PIXEL_GROUP:
            self.fault = ImageRefusedError(Reason.INCOMPLETE, "the DICOM ends before its picture")
        file_meta = self.header.file_meta
        self.header = Dataset(
            {
                element.tag: element
                for element in elements
                if element.tag != self._last_tag and element.value is not None
            }
        )
        self.header.file_meta = file_meta
        self.header.set_original_encoding(
            self._is_implicit, self._is_little_endian, _encodings(self.header)
        )

    @property
    def facts(self) -> DicomMetadata | None:
        """None if the file breaks off before its patient id is whole."""
        return metadata_of(self.header) if self._last_tag > _PATIENT_ID else None

    def read_pixel_data(self, max_bytes: int) -> bytes:
        """The value of Pixel Data, or its start: cut where the file is, or near `max_bytes`."""
        self._stream.allow(max_bytes)
        wanted = self._elements(lambda tag: _PIXEL_GROUP <= tag <= _PIXEL_DATA, skip_over=None)
        try:
            found = (element.value for element in wanted if element.tag == _PIXEL_DATA)
            return next(found, None) or b""
        except EOFError:
            return b""
        finally:
            self._stream.drop_inflated()

    def _read_file_meta(self) -> None:
        if not self._stream.read(_PREAMBLE_BYTES).endswith(b"DICM"):
            self._stream.seek(0)
        meta = {element.tag: element for element in self._group(2)}
        self.header.file_meta = FileMetaDataset(meta)
        self._group(0)  # Some receivers leave the network's command in the file.
        syntax = text(self.header.file_meta, "TransferSyntaxUID")
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            self._stream.inflate_from_here()
        self._is_little_endian = syntax != uid.ExplicitVRBigEndian
        self._detect_implicit_vr()
        self._last_tag = 0
        self.header.file_meta.add_new(
            "TransferSyntaxUID",
            "UI",
            syntax
            or (uid.ImplicitVRLittleEndian if self._is_implicit else uid.ExplicitVRLittleEndian),
        )

    def _group(self, group: int) -> list[_Element]:
        self._detect_implicit_vr()
        try:
            return list(self._elements(lambda tag: tag >> 16 == group))
        finally:
            self._last_tag = 0

    def _detect_implicit_vr(self) -> None:
        """By the next element's own look, since the transfer syntax is sometimes wrong."""
        start = self._stream.tell()
        letters = self._stream.read(6)[4:]
        self._stream.seek(start)
        self._is_implicit = not (letters.isalpha() and letters.isupper())

    def _elements(
        self, is_wanted: Callable[[int], bool], skip_over: int | None = _MAX_VALUE_BYTES
    ) -> Iterator[_Element]:
        """Up to the first element that is not wanted, before which the stream is left."""

        def stops(tag: BaseTag, _vr: str | None, _length: int) -> bool:
            # Tag zero is where padding, or the unwritten part of a copy, starts.
            self._last_tag = int(tag) or self._last_tag
            return not is_wanted(int(tag))

        stream = cast(BinaryIO, self._stream)
        return data_element_generator(
            stream, self._is_implicit, self._is_little_endian, stops, skip_over
        )


def _encodings(header: Dataset) -> list[str]:
    """Python's names for the declared character sets. Without any, one character for each byte."""
    try:
        return convert_encodings([str(name) for name in values(header, "SpecificCharacterSet")])
    except (LookupError, ValueError):
        return convert_encodings(None)


class _BoundedStream:
    """A file that refuses to be read too much or too often, and can inflate as it is read."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self.has_ended = False
        self._file = self._content = file
        self._inflater: zlib._Decompress | None = None
        self._bytes_left, self._reads_left = _MAX_HEADER_BYTES, _MAX_HEADER_READS
        self._end = _MAX_HEADER_BYTES
        self._is_in_header = True

    def inflate_from_here(self) -> None:
        self._content, self._inflater = io.BytesIO(), zlib.decompressobj(-zlib.MAX_WBITS)

    def drop_inflated(self) -> None:
        self._content, self._inflater = self._file, None

    def allow(self, size_bytes: int) -> None:
        """Leave the header. A deflated file now seems to end after `size_bytes` more."""
        self._end = self.tell() + min(size_bytes, MAX_FILE_BYTES)
        # Fragments are walked before they are read, and searched if their lengths are wrong.
        self._bytes_left, self._reads_left = 3 * MAX_FILE_BYTES, 10 * _MAX_HEADER_READS
        self._is_in_header = False

    def tell(self) -> int:
        return self._content.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._content.seek(offset, whence)

    def read(self, size: int) -> bytes:
        self._reads_left -= 1
        if self._inflater:
            self._inflate(self._inflater, min(self.tell() + size, self._end))
        data = self._content.read(min(size, self._bytes_left))
        self._bytes_left -= len(data)
        is_cut_by_us = self._inflater and self._is_in_header and self.tell() >= self._end
        if self._reads_left < 0 or not self._bytes_left or is_cut_by_us:
            raise ImageRefusedError(Reason.TOO_LARGE, "its DICOM header has no end")
        self.has_ended = len(data) < size
        return data

    def _inflate(self, inflater: "zlib._Decompress", end: int) -> None:
        position = self.tell()
        self._content.seek(0, io.SEEK_END)
        while self.tell() < end and not inflater.eof:
            deflated = inflater.unconsumed_tail or self._file.read(1 << 16)
            inflated = inflater.decompress(deflated, 1 << 16)
            if not deflated and not inflated:
                break
            self._content.write(inflated)
            # Empty blocks inflate to nothing, however many there are.
            self._reads_left -= 0 if inflated else 100
            if self._reads_left < 0:
                break
        self._content.seek(position)
