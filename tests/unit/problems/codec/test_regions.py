"""Masks and bounding boxes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.codec import SMALL_PORTRAIT

import rollick
from rollick.problems import codec


@pytest.fixture(params=["masks", "boxes"])
def find_regions(request):
    """Regions that mark a square of 6 pixels in block (1, 2) of a.jpg."""
    if request.param == "boxes":
        Path("boxes.csv").write_text(
            "Boxes\nImage;X;Y;W;H\nshots\\a.JPG;130;70;6;6\nshots/c/c;0;0;9;9\n"
        )
        return codec.read_boxes("boxes.csv")
    mask = Image.new("P", SMALL_PORTRAIT.size, 1)
    mask.putpalette([128, 0, 0, 0, 0, 0])
    mask.paste(0, (130, 70, 136, 76))
    Path("masks").mkdir()
    mask.save("masks/A.png")
    return codec.read_masks("masks")


def test_block_with_small_region_gets_lowest_qp(find_regions):
    regions = find_regions(Path("a.jpg"), SMALL_PORTRAIT.size)
    coded = codec.Coder(None).encode(SMALL_PORTRAIT, regions=regions)
    assert coded.size == SMALL_PORTRAIT.size
    assert coded.qps[1, 2] < np.delete(coded.qps, 5).min()


def test_image_without_regions_raises_error(find_regions):
    with pytest.raises(rollick.Error, match=r"There is no .* for c\.jpg"):
        find_regions(Path("c.jpg"), SMALL_PORTRAIT.size)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (dict(x=[0.1], y=[0.1], w=[0.5], h=[0.5]), "Give them in pixels"),
        (dict(x=[1], y=[1], w=[5], h=[5], frame=[2]), "names the image"),
    ],
)
def test_ambiguous_box_table_raises_error(table, message):
    with pytest.raises(rollick.Error, match=message):
        codec.read_boxes(table)
