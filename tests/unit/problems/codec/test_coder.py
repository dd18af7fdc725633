"""Encoding for ResNet-18, with the pretrained agent."""

import numpy as np
import pytest
from support.codec import PORTRAIT, SMALL_PORTRAIT, load_default_task

import rollick
from rollick.problems import codec


@pytest.fixture(scope="module")
def coder():
    return codec.Coder(load_default_task())


def test_image_is_downscaled_to_model_resolution(coder):
    assert coder.encode(PORTRAIT, 40).size == (235, 275)


def test_keep_size_disables_downscaling(coder):
    assert codec.Coder(coder.task, keep_size=True).encode(PORTRAIT).size == PORTRAIT.size


def test_file_size_grows_with_quality(coder):
    assert len(coder.encode(PORTRAIT, 40).data) < len(coder.encode(PORTRAIT, 80).data) / 2


def test_most_important_block_gets_lower_qp(coder):
    qps = coder.encode(PORTRAIT, 80).qps
    assert qps[3, 1] < np.median(qps) - 3


def test_max_bytes_selects_quality_just_within_limit(coder):
    assert 2600 < len(coder.encode(PORTRAIT, max_bytes=3000).data) <= 3000


def test_max_bytes_downscales_if_lowest_quality_is_too_large(coder):
    coded = coder.encode(PORTRAIT, max_bytes=600)
    assert len(coded.data) <= 600 and coded.size[0] < 235


def test_verify_restores_prediction_for_both_decoders(coder):
    expected_class = coder.task.answer(PORTRAIT).argmax()
    assert coder.task.answer(coder.encode(PORTRAIT, 0).decode_image()).argmax() != expected_class
    coded = coder.encode(PORTRAIT, 0, verify=True)
    classes = {coder.task.answer(image).argmax() for image in coded.decode_with_each_decoder()}
    assert coded.verified and classes == {expected_class}


def test_verify_reports_failure_within_small_max_bytes(coder):
    assert coder.encode(PORTRAIT, 0, verify=True, max_bytes=600).verified is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": 101}, "quality must be"),
        ({"max_bytes": 100}, "smallest file"),
        ({"raw": True, "keep_metadata": True}, "cannot store metadata"),
    ],
)
def test_invalid_options_raise_error(coder, options, message):
    with pytest.raises(rollick.Error, match=message):
        coder.encode(PORTRAIT, **options)


def test_encoding_without_task_or_regions_raises_error():
    with pytest.raises(rollick.Error, match="needs a model"):
        codec.Coder(None, "rule").encode(SMALL_PORTRAIT)
