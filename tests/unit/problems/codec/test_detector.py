"""DETR. The reference values are from Transformers."""

import numpy as np
import pytest
from support.codec import PORTRAIT

from rollick.problems import codec

pytestmark = [pytest.mark.extra, pytest.mark.xdist_group("detr")]


@pytest.fixture(scope="module")
def detector():
    return codec.open_task("detr", side=384)


@pytest.fixture(scope="module")
def detections(detector):
    return detector.answer(PORTRAIT).filter_by_score(0.7)


def test_detections_match_transformers(detections):
    expected_boxes = np.array([[0.0121, 0.0443, 1.0015, 0.9977], [0.4237, 0.6855, 0.5773, 0.8919]])
    assert detections.labels.tolist() == [1, 32]
    assert detections.boxes == pytest.approx(expected_boxes, abs=2e-3)


def test_accuracy_counts_changed_label_as_mismatch(detector, detections):
    assert detector.accuracy(detections, detections._replace(labels=np.array([1, 5]))) == 0.5


def test_verify_preserves_detections(detector):
    assert codec.Coder(detector).encode(PORTRAIT, 40, verify=True).verified
