"""Reading image files as upright 8-bit sRGB."""

import contextlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from rollick.errors import Error
from rollick.files import to_path, validate_input_file, wrap_read_errors
from rollick.problems.codec.bit_depth import load_as_8_bit

MAX_FILE_BYTES = 2**31
MAX_ASPECT_RATIO = 2000
# An allowlist, because Pillow opens one of its other formats (EPS) by running a program.
IMAGE_FORMATS = "JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000"
PILLOW_PARSE_ERRORS = SyntaxError, EOFError, RuntimeError, TypeError, struct.error
TIFF_AUXILIARY_FLAGS = 0b101  # in NewSubfileType: a reduced-resolution copy, or a transparency mask
MPO_ENTRIES_TAG = 0xB002
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Pillow warns at half of its pixel limit. `append` lets a user's own filter take precedence.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)


class LoadedImage(NamedTuple):
    """An upright 8-bit sRGB image, and its EXIF data if that was requested."""

    image: Image.Image
    exif: bytes = b""


def read_image(source: Any, with_exif: bool = False) -> LoadedImage:
    """Read an image and convert it to upright 8-bit sRGB, with transparency composited on white.

    Args:
        source: A path, an array of shape [row, column, ...], or a Pillow image, which stands for
            its current frame.
        with_exif: Whether to return the EXIF data too.

    Raises:
        Error: If the image cannot be decoded, exceeds a size limit, or is a file of several pages.
    """
    if isinstance(source, np.ndarray):
        with wrap_read_errors("the array", "Pass uint8 pixels, [row, column, channel]."):
            source = Image.fromarray(source)
    with open_image(source) as image:
        _validate_dimensions(image)
        pixels = load_pixels(image)
        transpose = read_orientation(image)
        exif = _serialize_exif(image) if with_exif else b""
        image = _convert_to_srgb(pixels, image.info.get("icc_profile"))
        del pixels
    # Transposing after the source is released keeps at most two copies in memory.
    return LoadedImage(apply_orientation(image, transpose), exif)


def load_pixels(image: Image.Image) -> Image.Image:
    """Load an image that `open_image` returned, with at most 8 bits per sample."""
    # Pillow applies a TIFF's orientation, and removes the tag, when it loads the pixels.
    pixels = load_as_8_bit(image, read_orientation(image) if image.format == "TIFF" else None)
    pixels.load()
    return pixels


def read_orientation(image: Image.Image) -> Image.Transpose | None:
    """Return the operation that makes a loaded image upright, if it needs one.

    `ImageOps.exif_transpose` is not used: it rewrites the EXIF data, and fails if that is corrupt.
    """
    with contextlib.suppress(*PILLOW_PARSE_ERRORS):
        return TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def apply_orientation(image: Image.Image, transpose: Image.Transpose | None) -> Image.Image:
    """Apply the result of `read_orientation`."""
    return image if transpose is None else image.transpose(transpose)


@contextlib.contextmanager
def open_image(source: Any) -> Iterator[Image.Image]:
    """Open a path, or pass a Pillow image through.

    Raises:
        Error: For any failure to decode the image, including one inside the `with` block.
    """
    is_open = isinstance(source, Image.Image)
    name = "the image" if is_open else to_path(source)
    with wrap_read_errors(name, "Use a complete image file, such as a JPEG or PNG."):
        try:
            if is_open:
                yield source
                return
            if os.path.isdir(path := to_path(source)):
                raise Error("it is a symbolic link to a directory, or an unreadable directory.")
            validate_input_file(path, MAX_FILE_BYTES)
            # Given a file name, Pillow memory-maps an uncompressed TIFF and corrupts a rotated one.
            with path.open("rb") as file, Image.open(file, formats=IMAGE_FORMATS) as image:
                _select_only_page(image)
                yield image
        except UnidentifiedImageError:
            raise OSError("it is not an image in a supported format") from None
        except Image.DecompressionBombError as error:
            max_pixels = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise Error(f"it has over {max_pixels:,} pixels. Split the image.") from error
        except PermissionError as error:
            raise Error(f"{error.strerror}.") from error
        except PILLOW_PARSE_ERRORS as error:
            raise ValueError(error) from error


def list_images(directory: str | os.PathLike[str]) -> list[Path]:
    """List the image files under `directory` recursively, by suffix, skipping hidden entries.

    Returns:
        Sorted paths. They include linked and unreadable directories, which are not traversed, so
        that reading them fails and they are reported.

    Raises:
        Error: If `directory` does not exist or contains no images.
    """
    directory = to_path(directory)
    if not directory.is_dir():
        raise Error(f"There is no such directory as {directory}.")
    paths: list[Path] = []
    walk_errors: list[OSError] = []
    for parent, subdirectories, filenames in os.walk(directory, onerror=walk_errors.append):
        subdirectories[:] = (name for name in subdirectories if not name.startswith("."))
        links = [name for name in subdirectories if os.path.islink(Path(parent, name))]
        images = [name for name in filenames if not name.startswith(".") and _is_image_name(name)]
        paths += [Path(parent, name) for name in images + links]
    paths += [Path(error.filename) for error in walk_errors]
    if not paths:
        raise Error(f"There are no images in {directory}.")
    # `to_path` would later expand a leading "~" as a home directory.
    return sorted(path.absolute() if str(path).startswith("~") else path for path in paths)


def _is_image_name(name: str) -> bool:
    return Image.registered_extensions().get(Path(name).suffix.lower()) in (*IMAGE_FORMATS, "MPO")


def _select_only_page(image: Any) -> None:
    """Seek to the file's only page or animation frame, or raise `Error` if it has several."""
    frame_count = getattr(image, "n_frames", 1)
    if frame_count == 1:
        return
    pages = list(range(frame_count))
    if image.format == "TIFF":
        pages = [index for index in pages if not _is_tiff_auxiliary_frame(image, index)] or pages
    elif image.format == "MPO":
        pages = [0, *(index for index in pages[1:] if _is_mpo_page(image, index))]
    if len(pages) > 1:
        raise Error(
            f"it has {len(pages):,} pages or frames, but only one image per file is supported. "
            "Save each as a separate file."
        )
    image.seek(pages[0])


def _is_tiff_auxiliary_frame(image: Any, index: int) -> bool:
    image.seek(index)
    return bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & TIFF_AUXILIARY_FLAGS)


def _is_mpo_page(image: Any, index: int) -> bool:
    """Cameras append previews, and untyped depth or gain maps, to ordinary JPEG files."""
    frame_type = image.mpinfo[MPO_ENTRIES_TAG][index]["Attribute"]["MPType"]
    if frame_type != "Undefined":
        return "Thumbnail" not in frame_type
    image.seek(0)
    primary_layout = image.size, image.mode
    image.seek(index)
    return (image.size, image.mode) == primary_layout


def _serialize_exif(image: Image.Image) -> bytes:
    """Omit the orientation and the dimensions, which describe the pixels before encoding."""
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    exif.pop(ExifTags.Base.Orientation, None)
    for tag in ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight:
        exif.get_ifd(ExifTags.IFD.Exif).pop(tag, None)
    return exif.tobytes().removeprefix(b"Exif\0\0") if exif else b""


def _validate_dimensions(image: Image.Image) -> None:
    if not image.width * image.height:
        raise Error("it has no pixels.")
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise Error(
            f"it is {image.width:,} by {image.height:,} pixels, but the aspect ratio is limited "
            f"to {MAX_ASPECT_RATIO:,}. Split the image."
        )


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "L", "CMYK", "LAB"):
        image = image.convert("L" if image.mode in ("LA", "1") else "RGB")
    if icc_profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers also ignore a mismatched profile
            profiles = io.BytesIO(icc_profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    if alpha:
        background = Image.new("RGB", alpha.size, "white")
        background.paste(image, mask=alpha)
        return background
    return image if image.mode == "RGB" else image.convert("RGB")
