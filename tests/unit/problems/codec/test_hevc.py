"""QP maps, through the real x265."""

import numpy as np
import pytest
from support.codec import SMALL_PORTRAIT, compute_pixel_errors

from rollick.problems.codec import hevc


def test_uniform_qp_map_matches_size_of_x265_constant_qp(monkeypatch):
    qps, attach_offsets = np.full((4, 3), 40), hevc._attach_qp_offsets
    size_from_base_qp = len(hevc.encode_image(SMALL_PORTRAIT, qps))
    with monkeypatch.context() as patch:
        patch.setattr(
            hevc, "_attach_qp_offsets", lambda frame, offsets: attach_offsets(frame, offsets + 10)
        )
        size_from_offsets = len(hevc.encode_image(SMALL_PORTRAIT, qps - 10))
    monkeypatch.setattr(hevc, "X265_PARAMETERS", hevc.X265_PARAMETERS + ":qp=40")
    expected_size = len(hevc.encode_image(SMALL_PORTRAIT, 40))
    assert size_from_base_qp == pytest.approx(expected_size, rel=0.06)
    assert size_from_offsets == pytest.approx(expected_size, rel=0.06)


def test_low_qp_reduces_error_only_in_its_blocks(monkeypatch):
    def compute_block_errors(qps):
        decoded = hevc.decode_image(hevc.encode_image(SMALL_PORTRAIT, qps))
        return compute_pixel_errors(decoded, SMALL_PORTRAIT).reshape(4, 64, 3, 64).mean((1, 3))

    monkeypatch.setattr(hevc, "MAX_REGIONS_PER_GRAPH", 1)
    qps = np.full((4, 3), 51)
    qps[1, 2] = qps[3, 0] = 22
    is_improved = compute_block_errors(qps) < compute_block_errors(51) / 2
    assert (is_improved == (qps == 22)).all()
