"""Encoding one image with x265, with a quantization parameter (QP) for each block."""

import fractions
import io
import itertools
import math

import av
import numpy as np
from PIL import Image

from rollick.errors import Error
from rollick.problems.codec.task import ImageSize

BLOCK_SIZE = 64  # pixels on each side of a coding tree unit (CTU)
MIN_QP, MAX_QP = 22, 51
MIN_SIDE = 32  # elongated images need an HEVC level that has no smaller CTU
MAX_SIDE = 16384
START_CODE = b"\0\0\1"  # precedes each NAL unit of an Annex B stream
TIME_BASE = fractions.Fraction(1, 25)
MAX_REGIONS_PER_GRAPH = 200  # FFmpeg's setup time is superlinear in the number of filters
# x265 silently ignores regions of interest if `qp` is set or adaptive quantization is off. These
# parameters therefore use CRF rate control, with everything that moves the QP at or near zero.
# `total-frames=1` selects the Main Still Picture profile, which the `heic` brand permits. Without
# it, `keyint=1` selects Main Intra, a Range Extensions profile.
X265_PARAMETERS = (
    "qcomp=1:ipratio=1:aq-mode=1:aq-strength=0.0001:keyint=1:info=0:psy-rd=0:vui-timing-info=0:"
    "range=full:colorprim=bt709:transfer=iec61966-2-1:colormatrix=smpte170m:"
    "log-level=none:pools=none:frame-threads=1:wpp=0:total-frames=1"
)


def get_block_grid_shape(size: ImageSize) -> tuple[int, int]:
    """Return the number of block rows and block columns that cover an image of `size`."""
    width, height = size
    return math.ceil(height / BLOCK_SIZE), math.ceil(width / BLOCK_SIZE)


def get_coded_size(size: ImageSize) -> ImageSize:
    """Return `size` after padding: each side is even and at least `MIN_SIDE`."""
    width, height = (max(side + side % 2, MIN_SIDE) for side in size)
    return width, height


def encode_image(image: Image.Image, qps: np.ndarray | int) -> bytes:
    """Encode an image as one intra frame.

    Args:
        image: An RGB image. It is padded to `get_coded_size` by repeating its edges.
        qps: One QP for all blocks, or a QP map, [block_row, block_column].

    Returns:
        An Annex B stream.

    Raises:
        Error: If a side is longer than `MAX_SIDE`.
    """
    if max(image.size) > MAX_SIDE:
        raise Error(
            f"The image has a side of {max(image.size):,} pixels, but the limit for HEVC is "
            f"{MAX_SIDE:,}. Split the image."
        )
    qps = np.broadcast_to(qps, get_block_grid_shape(image.size))
    base_qp = int(np.median(qps))
    frame = _create_yuv_frame(image)
    ctu_size = min(BLOCK_SIZE, 1 << (min(frame.width, frame.height).bit_length() - 1))

    encoder = av.CodecContext.create("libx265", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuv420p"
    encoder.time_base = TIME_BASE
    parameters = f"crf={base_qp}:ctu={ctu_size}:qg-size={ctu_size}:{X265_PARAMETERS}"
    encoder.options = {"preset": "medium", "x265-params": parameters}
    packets = encoder.encode(_attach_qp_offsets(frame, qps - base_qp)) + encoder.encode(None)
    return b"".join(map(bytes, packets))


def decode_image(data: bytes, container_format: str = "hevc") -> Image.Image:
    """Decode the first frame of `data` to RGB, using the FFmpeg demuxer `container_format`."""
    with av.open(io.BytesIO(data), "r", container_format) as container:
        return next(container.decode(video=0)).to_image()


def _create_yuv_frame(image: Image.Image) -> av.VideoFrame:
    width, height = get_coded_size(image.size)
    padding = (0, height - image.height), (0, width - image.width)
    planes = []
    for plane, subsampling in zip(image.convert("YCbCr").split(), (1, 2, 2), strict=True):
        padded = Image.fromarray(np.pad(np.asarray(plane), padding, "edge"))
        planes.append(np.asarray(padded.reduce(subsampling)).ravel())
    frame = av.VideoFrame.from_ndarray(np.concatenate(planes).reshape(-1, width), "yuv420p")
    frame.pts, frame.time_base = 0, TIME_BASE
    return frame


def _attach_qp_offsets(frame: av.VideoFrame, offsets: np.ndarray) -> av.VideoFrame:
    """Add one region of interest for each horizontal run of blocks with the same offset."""
    regions = []
    for row, row_offsets in enumerate(offsets.tolist()):
        left, top = 0, row * BLOCK_SIZE
        for offset, run in itertools.groupby(row_offsets):
            width = BLOCK_SIZE * len(list(run))
            if offset:
                regions.append(f"{left}:{top}:{width}:{BLOCK_SIZE}:{offset}/{MAX_QP}")
            left += width
    for start in range(0, len(regions), MAX_REGIONS_PER_GRAPH):
        graph = av.filter.Graph()
        source = graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base=TIME_BASE
        )
        chunk = regions[start : start + MAX_REGIONS_PER_GRAPH]
        filters = [graph.add("addroi", region) for region in chunk]
        graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
        graph.vpush(frame)
        frame = graph.vpull()
    return frame
