"""Training a QP agent on a directory, and comparing it with the baselines."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.codec import SMALL_PORTRAIT, create_channel_classifier

from rollick.problems import codec
from rollick.problems.codec import plots, qp_selection

pytestmark = pytest.mark.xdist_group("codec_training")
IMAGE = SMALL_PORTRAIT.resize((96, 128))


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """A run on one valid and one corrupt image, for a model that uses only the mean color."""
    root = tmp_path_factory.mktemp("codec")
    image_directory, run_directory, errors = root / "images", root / "run", []
    image_directory.mkdir()
    IMAGE.save(image_directory / "a.png")
    (image_directory / "bad.png").write_text("no")
    task = create_channel_classifier(root / "model.onnx")
    codec.train(
        image_directory, task, crops=8, steps=15_000, out=run_directory, on_photo=errors.append
    )
    return SimpleNamespace(
        image_paths=sorted(image_directory.iterdir()),
        run_directory=run_directory,
        errors=errors,
        coder=codec.Coder(task, run_directory),
    )


@pytest.fixture(scope="module")
def comparison(training):
    return codec.compare(training.coder, training.image_paths)


def test_training_reports_corrupt_image(training):
    assert sum(map(bool, training.errors)) == 1


def test_agent_learns_high_qps_if_model_ignores_detail(training):
    coder = training.coder
    blocks = coder.downscale_to_model(coder.analyze_image(IMAGE)).blocks
    assert qp_selection.load_agent_selector(training.run_directory)(blocks, 80).min() >= 48
    assert qp_selection.load_pretrained_selector()(blocks, 80).max() < 48


def test_comparison_reports_corrupt_image(comparison):
    assert len(comparison.failed) == 1


def test_comparison_levels_have_increasing_file_sizes(comparison):
    assert (np.diff(comparison.curves["uniform"].bytes) > 0).all()


def test_plots_have_one_panel_for_each_item(training, comparison):
    plots.plot_curves(comparison, "curves.png")
    plots.plot_qp_maps([training.coder.encode(IMAGE, quality) for quality in (5, 80)], "maps.png")
    assert Image.open("curves.png").size == (600, 400)
    assert Image.open("maps.png").size == (700, 300)
