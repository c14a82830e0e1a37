"""A video of a focus sweep, decoded by OpenCV. Its frames are the planes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError, FusionWarning
from ...core.base.window import Window
from .base import SharedReader, Source, check_size

# Containers only estimate their number of frames.
_LEAST_SHARE_OF_FRAMES = 0.9


@dataclass(kw_only=True, eq=False)
class VideoSource(Source):
    """Frames that are decoded once, in order, into a temporary file.

    Seeking in a compressed video is slow, and often lands on the wrong frame.
    """

    frames: SharedReader

    def _read(self, plane: int, window: Window) -> Array:
        rows, columns, samples = self.plane_shape
        pixels = np.empty((window.shape[0], columns, samples), np.uint8)
        with self.frames.use() as file:
            file.seek((plane * rows + window.top) * columns * samples)
            if file.readinto(pixels.data) != pixels.nbytes:
                raise _undecodable(self.path)
        return pixels[:, window.left : window.right, ::-1]  # OpenCV gives blue first


def open_video(path: Path) -> Source:
    """Count the frames of a video, which takes one pass through it."""
    import cv2

    with _capture(path) as video:
        claimed = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        found, first = video.read()
        if not found:
            raise _undecodable(path)
        count = 1 + sum(1 for _ in iter(video.grab, False))
    check_size(path, first.shape[0], first.shape[1], count)
    doubt = FusionWarning(
        f"{path} ends after {count} of its {claimed} frames. If it was cut short, copy it again."
    )
    return VideoSource(
        path=path,
        lead_axes="Z",
        lead_shape=(count,),
        plane_shape=first.shape,
        dtype=first.dtype,
        piece=(1, first.shape[1]),
        warnings=(doubt,) if count < _LEAST_SHARE_OF_FRAMES * claimed else (),
        frames=SharedReader(_decoded, path),
    )


@contextmanager
def _decoded(path: Path) -> Iterator[IO[bytes]]:
    # A buffer would move the place in the file when a forked process closes its copy.
    with tempfile.TemporaryFile(buffering=0) as file:
        with _capture(path) as video:
            try:
                while video.grab():
                    file.write(video.retrieve()[1].data)
            except OSError as error:
                raise FusionError(
                    f"The frames of {path} do not fit in {tempfile.gettempdir()} "
                    f"({error.strerror}). Set TMPDIR to a larger disk, or shorten the video."
                ) from error
        yield file


@contextmanager
def _capture(path: Path) -> Iterator[Any]:
    import cv2

    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        yield video
    finally:
        video.release()


def _undecodable(path: Path) -> FusionError:
    return FusionError(
        f"{path} is a video that OpenCV cannot decode. If it plays elsewhere, save it as H.264 in "
        "MP4, or save its frames as pictures."
    )
