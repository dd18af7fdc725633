"""Classifiers. The reference values for ResNet-18 are from timm and PyTorch's autograd."""

import numpy as np
import pytest
from PIL import Image
from support.codec import PORTRAIT, create_channel_classifier, load_default_task


def test_resnet18_log_probabilities_match_timm():
    log_probs = load_default_task().look(PORTRAIT).answer
    assert log_probs[[457, 834, 652]] == pytest.approx([-0.4963, -1.6205, -3.2193], abs=0.01)


def test_resnet18_importance_peaks_where_grad_cam_does():
    importance = load_default_task().look(PORTRAIT).importance
    row, column = np.unravel_index(importance.argmax(), importance.shape)
    assert (row // 8, column // 8) == (5, 3)  # the bow tie


@pytest.mark.parametrize(
    ("last_operator", "uses_grad_cam", "expected_class"),
    [("Softmax", True, 0), ("Relu", False, 0), ("Sigmoid", True, 1)],
)
def test_onnx_classifier_importance_covers_decisive_region(
    last_operator, uses_grad_cam, expected_class
):
    task = create_channel_classifier("model.onnx", last_operator)
    image = Image.new("RGB", (100, 100), (90, 90, 90))
    image.paste((255, 0, 0), (80, 20, 100, 40))
    view = task.look(image)
    assert (task.head_weights is not None) == uses_grad_cam
    assert view.answer.argmax() == expected_class
    assert view.importance[6:28, 40:].sum() > 0.8 * view.importance.sum()
