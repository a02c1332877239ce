"""Slicing and concatenation of decoded frames."""

from collections.abc import Iterator

import av


def concatenate_frames(
    frames: Iterator[av.AudioFrame], value_count: int
) -> Iterator[av.AudioFrame]:
    """Concatenate a codec's short frames inside FFmpeg, to reduce per-frame Python overhead."""
    queue, min_samples = av.AudioFifo(), 0
    for frame in frames:
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:  # The rate or the channels changed, as in concatenated files.
            if rest := queue.read():
                yield rest
            queue, min_samples = av.AudioFifo(), 0
            queue.write(frame)
        min_samples = min_samples or value_count // frame.layout.nb_channels
        if queue.samples >= min_samples and (block := queue.read()):
            yield block
    if rest := queue.read():
        yield rest


def slice_frame(frame: av.AudioFrame, start: int, stop: int) -> Iterator[av.AudioFrame]:
    """Yield the samples of `frame` from `start` to `stop` as one frame, if there are any."""
    if stop - start == frame.samples:
        yield frame
    elif stop > start:
        queue, frame.pts = av.AudioFifo(), None
        queue.write(frame)
        if start:
            queue.read(start)
        if part := queue.read(stop - start):
            yield part
