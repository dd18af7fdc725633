"""Reading image files, checked on the decoded output."""

import io
import random
import warnings
from pathlib import Path

import pytest
from PIL import ExifTags, Image, ImageCms, ImageSequence, TiffImagePlugin
from support.codec import SMALL_PORTRAIT, compute_pixel_errors, encode_uniformly

import rollick
from rollick.problems import codec
from rollick.problems.codec.images import read_image


@pytest.fixture
def rotated_exif():
    """EXIF data with a location, for an image that must be rotated clockwise."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.IFD.GPSInfo] = 6, {18: "somewhere"}
    return exif


@pytest.mark.parametrize(
    ("mode", "value", "filename", "expected_color"),
    [
        ("L", 70, "a.jpg", (70, 70, 70)),
        ("I;16", 70 * 257, "a.png", (70, 70, 70)),
        ("F", 0.5, "a.tif", (128, 128, 128)),
        ("1", 1, "a.bmp", (255, 255, 255)),
        ("RGBA", (200, 0, 0, 128), "a.png", (227, 127, 127)),
        ("LA", (0, 0), "a.png", (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), "a.jpg", (0, 255, 255)),
    ],
)
def test_color_mode_is_converted_to_rgb(mode, value, filename, expected_color):
    Image.new(mode, (20, 30), value).save(filename)
    decoded = encode_uniformly(filename).decode_image()
    assert decoded.getpixel((5, 5)) == pytest.approx(expected_color, abs=3)


def test_icc_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    Image.new("LAB", (16, 16), (128, 128, 128)).save("a.tif", icc_profile=profile)
    decoded = encode_uniformly("a.tif").decode_image()
    assert decoded.getpixel((5, 5)) == pytest.approx((119,) * 3, abs=3)


def test_exif_orientation_is_applied_and_location_is_dropped(rotated_exif):
    SMALL_PORTRAIT.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=rotated_exif, quality=95)
    coded = encode_uniformly("a.jpg")
    assert compute_pixel_errors(coded.decode_image(), SMALL_PORTRAIT).mean() < 4
    assert b"somewhere" not in coded.data


def test_keep_metadata_preserves_location_but_not_orientation(rotated_exif):
    SMALL_PORTRAIT.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=rotated_exif)
    decoded = Image.open(io.BytesIO(encode_uniformly("a.jpg", keep_metadata=True).data))
    assert decoded.getexif().get_ifd(ExifTags.IFD.GPSInfo) == {18: "somewhere"}
    assert decoded.size == SMALL_PORTRAIT.size


def test_tiff_orientation_is_applied_once():
    gray, exif = SMALL_PORTRAIT.convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    gray.transpose(Image.Transpose.ROTATE_90).save("a.tif", exif=exif)
    decoded = encode_uniformly("a.tif").decode_image()
    assert compute_pixel_errors(decoded, gray.convert("RGB")).mean() < 3


def test_corrupt_exif_is_ignored():
    gray = SMALL_PORTRAIT.convert("L")
    gray.save("a.png", exif=b"Exif\0\0nonsense")
    decoded = encode_uniformly("a.png").decode_image()
    assert compute_pixel_errors(decoded, gray.convert("RGB")).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
def test_mutated_file_is_read_or_raises_error(suffix, rotated_exif):
    path, rng, outcomes = Path(f"a.{suffix}"), random.Random(0), set()
    SMALL_PORTRAIT.resize((24, 16)).save(path, exif=rotated_exif.tobytes())
    original = path.read_bytes()
    for _ in range(60):
        offset = rng.randrange(min(len(original), 400))
        path.write_bytes(original[:offset] + rng.randbytes(1) + original[offset + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.add(read_image(path, with_exif=True).image.mode)
        except rollick.Error:
            outcomes.add("error")
    assert outcomes == {"RGB", "error"}


def test_unknown_format_raises_error():
    Path("a.png").write_text("text")
    with pytest.raises(rollick.Error, match="not an image in a supported format"):
        read_image("a.png")


def write_frames(path, sizes=((32, 32),) * 3):
    colors = "red", "lime", "blue"
    first, *others = (
        Image.new("RGB", size, color) for size, color in zip(sizes, colors, strict=False)
    )
    first.save(path, save_all=True, append_images=others)
    return path


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp", "avif", "heic", "mpo"])
def test_file_with_several_pages_raises_error(suffix):
    path = write_frames(f"a.{suffix}")
    for read in read_image, codec.read_masks:
        with pytest.raises(rollick.Error, match="3 pages or frames"):
            read(path)


def test_pillow_image_stands_for_its_current_frame():
    frames = ImageSequence.Iterator(Image.open(write_frames("a.tif")))
    colors = [read_image(frame).image.getpixel((0, 0)) for frame in frames]
    assert colors == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def test_jpeg_preview_is_ignored():
    image = read_image(write_frames("a.mpo", sizes=[(32, 32), (8, 8)])).image
    assert image.size == (32, 32) and image.getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=3)


@pytest.mark.parametrize("sides", [(32, 8), (8, 32)])
def test_tiff_thumbnail_is_ignored(sides):
    with TiffImagePlugin.AppendingTiffWriter("a.tif", new=True) as writer:
        for side in sides:
            tags = {ExifTags.Base.NewSubfileType: int(side == 8)}
            Image.new("L", (side, side), side).save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    image = read_image("a.tif").image
    assert image.size == (32, 32) and image.getpixel((0, 0)) == (32, 32, 32)
