"""Reducing images with more than 8 bits per sample to 8 bits.

Cameras and scanners often store 10, 12 or 14-bit values in 16-bit samples without scaling them, and
without recording that. Dividing those by 65,535 would give a nearly black image.
"""

from typing import Any

import av
import numpy as np
from PIL import ExifTags, Image

from rollick.errors import Error

BIT_DEPTHS = 8, 10, 12, 14, 16
MAX_16_BIT_VALUE = 65535
REPLICATED_BYTE_FACTOR = 257  # scaling from 8 to 16 bits multiplies by this
FFMPEG_DECODERS = {"PNG": "png", "TIFF": "tiff", "PPM": "ppm", "JPEG2000": "jpeg2000"}
JPEG2000_HEADER = b"\xff\x4f\xff\x51"  # the SOC and SIZ markers
JPEG2000_PRECISION_OFFSET = 42  # of the first Ssiz field, from SOC
TIFF_WHITE_IS_ZERO, TIFF_SEPARATE_PLANES = 0, 2


def load_as_8_bit(image: Image.Image, tiff_transpose: Image.Transpose | None) -> Image.Image:
    """Load an image, and scale its samples to 8 bits if they have more.

    Args:
        image: Not yet loaded, if it is from a file: loading discards the stored bit depth.
        tiff_transpose: The operation that Pillow applies when it loads this image, if any.

    Returns:
        `image` itself, or a new image in mode L, LA, RGB or RGBA.

    Raises:
        Error: If the samples are outside 0 to 65,535, or 0 to 1 for floating point; or if they
            need a decoder that does not support the file.
    """
    bit_depth = _read_stored_bit_depth(image)
    if image.mode[0] in "IF":
        return _convert_grayscale(image, bit_depth)
    if image.mode not in ("RGB", "RGBA", "LA") or not _may_lose_precision(image, bit_depth):
        return image
    data = _read_file_contents(image)  # before `_is_high_byte_sufficient` loads and closes it
    if _is_high_byte_sufficient(image):
        return image
    samples = _decode_16_bit_channels(image, data)
    color_count = 3 if samples.shape[2] >= 3 else 1
    channel_groups = [samples[..., :color_count]]
    if image.has_transparency_data and samples.shape[2] > color_count:
        channel_groups.append(samples[..., color_count:])
    scaled = [
        _scale_to_uint8(group, infer_white_level(group) if bit_depth == 16 else MAX_16_BIT_VALUE)
        for group in channel_groups
    ]
    converted = Image.fromarray(np.dstack(scaled))
    return converted if tiff_transpose is None else converted.transpose(tiff_transpose)


def infer_white_level(samples: np.ndarray) -> int:
    """Return the largest value of the smallest of `BIT_DEPTHS` that contains `samples`.

    The value 65,535 is ignored, since it also marks saturated or missing pixels at lower depths.
    Samples that were scaled up from 8 bits span 16 bits, however dark they are.
    """
    if not (samples % REPLICATED_BYTE_FACTOR).any():
        return MAX_16_BIT_VALUE
    maximum = int(samples.max(where=samples < MAX_16_BIT_VALUE, initial=0))
    return next(2**depth - 1 for depth in BIT_DEPTHS if maximum < 2**depth)


def _may_lose_precision(image: Image.Image, bit_depth: int | None) -> bool:
    """Return whether Pillow's own reduction of this color image to 8 bits may be wrong."""
    if image.format == "JPEG2000":  # its rounding overflows, which turns white into black
        return bit_depth is not None and bit_depth > 8
    return bit_depth == 16 and image.format in FFMPEG_DECODERS


def _is_high_byte_sufficient(image: Image.Image) -> bool:
    """For PNG and TIFF, Pillow keeps the high byte. That suffices if the values need 16 bits."""
    is_planar = _get_tiff_tag(image, ExifTags.Base.PlanarConfiguration) == TIFF_SEPARATE_PLANES
    if image.format not in ("PNG", "TIFF") or is_planar:  # Pillow misreads 16-bit planes
        return False
    color_histograms = np.reshape(image.histogram(), (-1, 256))[:3]
    return bool(color_histograms[:, 64:255].any())


def _read_stored_bit_depth(image: Image.Image) -> int | None:
    """Return the bits per sample that the header declares, or None if they are unknown."""
    if image.format == "TIFF":
        return int(np.max(_get_tiff_tag(image, ExifTags.Base.BitsPerSample) or 1))
    if image.format in ("HEIF", "AVIF"):
        return image.info.get("bit_depth")
    tiles = getattr(image, "tile", None)
    if not tiles:
        return None
    decoder_arguments = tiles[0].args
    if image.format == "JPEG2000":
        data = _read_file_contents(image)
        return (data[data.index(JPEG2000_HEADER) + JPEG2000_PRECISION_OFFSET] & 0x7F) + 1
    if image.format == "PPM" and isinstance(decoder_arguments, tuple) and image.mode != "F":
        _, max_value = decoder_arguments
        return 16 if max_value == MAX_16_BIT_VALUE else min(max_value.bit_length(), 15)
    return 16 if ";16" in str(decoder_arguments) and image.format in FFMPEG_DECODERS else None


def _get_tiff_tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


def _read_file_contents(image: Any) -> bytes:
    if image.fp is None:  # a loaded image, whose file Pillow has closed
        return b""
    image.fp.seek(0)
    return image.fp.read()


def _convert_grayscale(image: Image.Image, bit_depth: int | None) -> Image.Image:
    samples = np.asarray(image)
    limit = 1 if image.mode == "F" else MAX_16_BIT_VALUE
    if not 0 <= samples.min() <= samples.max() <= limit:
        raise Error(
            f"its values are from {samples.min():g} to {samples.max():g}, but those of mode "
            f"{image.mode} must be from 0 to {limit:,}. Save it with 8 or 16 bits."
        )
    if image.mode == "F":
        white_level = 1
    elif bit_depth is None or bit_depth >= 16:
        white_level = infer_white_level(samples)
    else:  # the decoders of all formats but TIFF scale a declared depth to 16 bits
        white_level = 2**bit_depth - 1 if image.format == "TIFF" else MAX_16_BIT_VALUE
    gray = _scale_to_uint8(samples, white_level)
    if _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == TIFF_WHITE_IS_ZERO:
        gray = 255 - gray  # Pillow inverts only images of up to 8 bits
    if "transparency" in image.info:
        alpha = np.uint8(255) * (samples != image.info["transparency"])
        return Image.fromarray(np.dstack([gray, alpha]))
    return Image.fromarray(gray)


def _decode_16_bit_channels(image: Image.Image, data: bytes) -> np.ndarray:
    """Decode the file's contents with FFmpeg, to [row, column, channel]."""
    error_message = (
        f"its 16-bit color samples cannot be decoded from this {image.format} layout. "
        "Save it as a PNG, and pass its path."
    )
    if image.tell() or not data:
        raise Error(error_message)
    decoder: Any = av.CodecContext.create(FFMPEG_DECODERS[str(image.format)], "r")
    try:
        (frame,) = decoder.decode(av.Packet(data)) + decoder.decode(None)
    except (av.FFmpegError, ValueError) as error:
        raise Error(error_message) from error
    if frame.format.name.startswith(("rgb48", "rgba64", "gbrp16", "gbrap16")):
        return frame.to_ndarray()
    if not frame.format.name.startswith("ya16"):
        return frame.to_ndarray(format="rgba64le")
    # PyAV has no array conversion for gray with alpha.
    dtype = ">u2" if frame.format.is_big_endian else "<u2"
    rows = np.frombuffer(frame.planes[0], dtype).reshape(frame.height, -1)
    return rows[:, : 2 * frame.width].reshape(frame.height, frame.width, 2)


def _scale_to_uint8(samples: np.ndarray, white_level: int) -> np.ndarray:
    scaled = samples.astype(np.float32)
    scaled *= 255 / white_level
    return scaled.clip(max=255, out=scaled).round(out=scaled).astype(np.uint8)
