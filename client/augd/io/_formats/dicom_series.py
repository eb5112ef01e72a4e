"""Finds the DICOM images in a folder from their headers, and groups them into series."""

import gzip
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from .stored import Array, FileToOpen

_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")  # of a file that lacks the preamble


@dataclass
class Frame:
    """One plane: all of an ordinary file, or one frame of a multi-frame file."""

    path: Path
    header: Any
    number: int

    def value(self, group: str, keyword: str, default: Any = None) -> Any:
        """An enhanced file keeps in its functional groups what an ordinary one has at the top."""
        own = self.header.get("PerFrameFunctionalGroupsSequence", [])[self.number : self.number + 1]
        groups = [*own, *self.header.get("SharedFunctionalGroupsSequence", [])]
        detectors = self.header.get("DetectorInformationSequence", [])[:1] if self._is_tomogram else []
        for holder in [*(item for each in groups for item in each.get(group, [])), self.header, *detectors]:
            if (found := holder.get(keyword)) is not None and found != "":
                return found
        return default

    @property
    def _is_tomogram(self) -> bool:
        """Of nuclear medicine, which keeps the first slice's place with its detector."""
        return "RECON TOMO" in (self.header.get("ImageType") or ())

    @property
    def directions(self) -> Array | None:
        """Along a row, down a column, and the normal of the plane."""
        if (cosines := self.value("PlaneOrientationSequence", "ImageOrientationPatient")) is None:
            return None
        along, down = np.array(cosines, float).reshape(2, 3)
        return np.array([along, down, np.cross(along, down)])

    @property
    def position(self) -> Array | None:
        """Of the first pixel. None where the file does not tell its frames' places apart."""
        given, directions = self.value("PlanePositionSequence", "ImagePositionPatient"), self.directions
        if given is None or directions is None:
            return None
        if count_frames(self.header) == 1 or "PerFrameFunctionalGroupsSequence" in self.header:
            return np.array(given, float)
        if offsets := self.header.get("GridFrameOffsetVector"):  # a radiotherapy dose
            return np.array(given + directions[2] * (offsets[self.number] - offsets[0]), float)
        if self._is_tomogram and (step := self.header.get("SpacingBetweenSlices")):  # which has a sign
            return np.array(given + directions[2] * float(step) * self.number, float)
        return None

    @property
    def height(self) -> float | None:
        """Where the plane lies along its normal."""
        position, directions = self.position, self.directions
        if position is not None and directions is not None:
            return float(position @ directions[2])
        location = self.value("", "SliceLocation") if count_frames(self.header) == 1 else None
        return None if location is None else float(location)

    @property
    def order(self) -> list[float]:
        """Among the frames at one position."""
        keywords = ("TemporalPositionIdentifier", "EchoNumbers", "AcquisitionNumber", "InstanceNumber")
        return [*(float(np.ravel(self.value("", keyword, 0))[0]) for keyword in keywords), self.number]


def count_frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def read_header(path: Path) -> Any:
    """None for a file that is not DICOM."""
    with opened(path) as file:
        start = file.read(132)
        if not (start.endswith(b"DICM") or start.startswith(_FIRST_GROUPS)):
            return None
        file.seek(0)
        return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def is_image(header: Any) -> bool:
    return header is not None and bool(header.get("Rows")) and bool(header.get("Columns"))


def find_series(paths: Iterable[Path], request: FileToOpen) -> list[list[Frame]]:
    """The longest comes first. Files that are not DICOM images are passed over, and so are copies of a file."""
    found: dict[tuple[Any, ...], list[list[Frame]]] = {}
    seen, unreadable = set(), []
    for path in paths:
        try:
            header: Any = read_header(path) if path.is_file() else None
            frames = [Frame(path, header, n) for n in range(count_frames(header))] if is_image(header) else []
            if not frames and _is_stub(path, header):
                unreadable.append(path.name)
            heights = [frame.height for frame in frames]
        except Exception:  # pydicom has many ways to fail on a damaged header
            unreadable.append(path.name)
            continue
        for frame, height in zip(frames, heights):
            identity = header.get("SOPInstanceUID") or path, frame.number, height
            if identity in seen:
                continue
            seen.add(identity)
            # Images with no position, such as radiographs, do not make a volume.
            series = header.get("SeriesInstanceUID") if height is not None else path
            stacks = found.setdefault((series, header.Rows, header.Columns, header.get("SamplesPerPixel")), [])
            if stack := next((each for each in stacks if _are_parallel(each[0], frame)), None):
                stack.append(frame)
            else:
                stacks.append([frame])
    if unreadable:
        cause = f"is read without {len(unreadable)} damaged DICOM file(s), such as {unreadable[0]}"
        request.doubt(cause, "", "copy them again, or remove them")
    return sorted((stack for stacks in found.values() for stack in stacks), key=len, reverse=True)


def _is_stub(path: Path, header: Any) -> bool:
    """Of a file with no image: whether it is all that is left of one."""
    if header is None:
        return path.suffix.lower() in (".dcm", ".ima") and not path.name.startswith(".") and path.is_file()
    return "Image Storage" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", "")


def _are_parallel(first: Frame, second: Frame) -> bool:
    ours, theirs = first.directions, second.directions
    return ours is theirs if ours is None or theirs is None else bool(np.abs(ours - theirs).max() < 1e-3)
