"""Images with more than 8 bits per sample. Most files are written by FFmpeg or by hand."""

import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

import rollick
from rollick.problems import codec
from rollick.problems.codec.images import read_image

# The intensities of a small color image, from 0 to 1.
INTENSITIES = np.linspace(0, 1, 6 * 10 * 3).reshape(6, 10, 3)
ENCODERS = {
    "png": ("png", "rgb48be"),
    "tif": ("tiff", "rgb48le"),
    "ppm": ("ppm", "rgb48be"),
    "jp2": ("jpeg2000", "rgb48le"),
}


def quantize_intensities(intensities, bit_depth):
    return np.rint(intensities * (2**bit_depth - 1)).astype(np.uint16)


def write_rgb48(samples, suffix, pixel_format=None):
    encoder_name, default_format = ENCODERS[suffix]
    pixel_format = pixel_format or default_format
    encoder = av.CodecContext.create(encoder_name, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *samples.shape[:2], pixel_format
    if suffix == "jp2":
        encoder.options = {"pred": "dwt53"}  # lossless
    packets = encoder.encode(av.VideoFrame.from_ndarray(samples, pixel_format)) + encoder.encode()
    Path(f"a.{suffix}").write_bytes(b"".join(map(bytes, packets)))
    return f"a.{suffix}"


def write_png(samples, color_type):
    def pack_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">IIBBBBB", samples.shape[1], len(samples), 16, color_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(pack_chunk, chunks)))
    return "a.png"


def write_tiff(data, size, bit_depth, channel_count=1, orientation=1):
    """Write an uncompressed little-endian TIFF with one strip."""
    photometric = 2 if channel_count == 3 else 1
    tags = {
        256: size[0], 257: size[1], 258: bit_depth, 259: 1, 262: photometric, 273: 8,
        274: orientation, 277: channel_count, 278: size[1], 279: len(data),
    }  # fmt: skip
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    Path("a.tif").write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)
    return "a.tif"


def assert_intensities(source, expected):
    pixels = np.asarray(read_image(source).image)
    expected = np.broadcast_to(255 * np.atleast_3d(expected), pixels.shape)
    np.testing.assert_allclose(pixels, expected, atol=1.01)


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm", "jp2"])
def test_grayscale_is_scaled_by_inferred_depth(suffix, bit_depth):
    Image.fromarray(quantize_intensities(INTENSITIES[..., 2], bit_depth)).save(f"a.{suffix}")
    assert_intensities(f"a.{suffix}", INTENSITIES[..., 2])


@pytest.mark.parametrize("bit_depth", [8, 12, 14, 16])
@pytest.mark.parametrize("suffix", ENCODERS)
def test_color_is_scaled_by_inferred_depth(suffix, bit_depth):
    assert_intensities(
        write_rgb48(quantize_intensities(INTENSITIES, bit_depth), suffix), INTENSITIES
    )


@pytest.mark.parametrize("brightness", [1, 0.1])
def test_jpeg2000_color_is_scaled_by_declared_depth(brightness):
    samples = quantize_intensities(brightness * INTENSITIES, 12)
    assert_intensities(write_rgb48(samples, "jp2", "gbrp12le"), brightness * INTENSITIES)


def test_array_is_scaled_by_inferred_depth():
    assert_intensities(quantize_intensities(INTENSITIES[..., 0], 12), INTENSITIES[..., 0])


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize(("color_type", "color_count"), [(4, 1), (6, 3)])
def test_alpha_is_scaled_separately(color_type, color_count, opaque):
    expected, alpha = INTENSITIES[..., :color_count].copy(), np.full((6, 10), opaque)
    colors = quantize_intensities(expected, 12)
    alpha[0], expected[0] = 0, 1
    assert_intensities(write_png(np.dstack([colors, alpha]), color_type), expected)


def test_transparent_gray_value_becomes_white():
    Image.fromarray(np.uint16([[1000, 2048]])).save("a.png", transparency=1000)
    assert_intensities("a.png", [[1, 0.5]])


def test_saturated_pixel_does_not_darken_12_bit_image():
    assert_intensities(np.uint16([[0, 2048, 4095, 65535]]), [[0, 0.5, 1, 1]])


def test_dark_image_scaled_from_8_bits_stays_dark():
    assert_intensities(np.uint16([[0, 5 * 257, 15 * 257]]), [[0, 5 / 255, 15 / 255]])


def test_dark_image_with_declared_depth_stays_dark():
    Path("a.pgm").write_bytes(b"P5 2 1 4095\n" + struct.pack(">2H", 0x064, 0x0C8))
    tiff_path = write_tiff(bytes.fromhex("0640c8"), (2, 1), bit_depth=12)
    for path in "a.pgm", tiff_path:
        assert_intensities(path, [[100 / 4095, 200 / 4095]])


def test_white_is_zero_tiff_is_inverted():
    tags = {ExifTags.Base.PhotometricInterpretation: 0}
    Image.fromarray(np.uint16([[0, 4095]])).save("a.tif", tiffinfo=tags)
    assert_intensities("a.tif", [[1, 0]])


def test_orientation_of_12_bit_color_tiff_is_applied():
    data = quantize_intensities(np.rot90(INTENSITIES), 12).astype("<u2").tobytes()
    assert_intensities(write_tiff(data, (6, 10), 16, channel_count=3, orientation=6), INTENSITIES)


def test_small_labels_in_16_bit_color_mask_are_kept():
    labels = np.zeros((6, 10, 3), np.uint16)
    labels[2, 3, 1] = 1
    mask = codec.read_masks(write_rgb48(labels, "png"))(Path("a.jpg"), (10, 6))
    assert (mask == labels.any(2)).all()


@pytest.mark.parametrize("samples", [np.int32([[-1000, 3000]]), np.float32([[0, 255]])])
def test_values_outside_known_range_raise_error(samples):
    with pytest.raises(rollick.Error, match="must be from 0 to"):
        read_image(samples)
