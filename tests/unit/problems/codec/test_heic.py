"""The output files, as libheif and FFmpeg read them."""

import io

import av
import pillow_heif
import pytest
from PIL import Image
from support.codec import compute_pixel_errors, encode_uniformly


@pytest.mark.parametrize("size", [(128, 96), (101, 67), (1, 1), (4400, 3)])
def test_libheif_and_ffmpeg_decode_original_size_and_colors(size):
    for color in (250, 10, 20), (15, 200, 120), (3, 3, 3):
        original = Image.new("RGB", size, color)
        heic_file, raw_stream = (encode_uniformly(original, raw=raw).data for raw in (False, True))
        libheif_image = pillow_heif.open_heif(io.BytesIO(heic_file)).to_pillow()
        assert libheif_image.size == size
        assert compute_pixel_errors(libheif_image, original).max() < 3
        for data in heic_file, raw_stream:
            with av.open(io.BytesIO(data)) as container:
                ffmpeg_image = next(container.decode()).to_image().crop((0, 0, *size))
            assert compute_pixel_errors(ffmpeg_image, original).max() < 3


def read_profile_fields(heic_file):
    """Return the profile, compatibility flags and constraint flags of the `hvcC` box."""
    start = heic_file.index(b"hvcC") + 5
    return heic_file[start : start + 11]


@pytest.mark.parametrize("size", [(1, 1), (235, 275), (4400, 3)])
def test_profile_is_main_still_picture_as_in_libheif(size):
    image = Image.new("RGB", size, "red")
    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(libheif_file := io.BytesIO())
    heic_file, raw_stream = (encode_uniformly(image, raw=raw).data for raw in (False, True))
    assert read_profile_fields(heic_file) == read_profile_fields(libheif_file.getvalue())
    for data in heic_file, raw_stream:
        with av.open(io.BytesIO(data)) as container:
            assert container.streams.video[0].profile == "Main Still Picture"
