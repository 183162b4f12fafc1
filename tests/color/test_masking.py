import numpy as np
import pytest

from quantize.color.masking import compute_masking

ROWS, COLUMNS = np.indices((32, 32)) - 16


@pytest.mark.parametrize("is_bright", [ROWS >= 0, COLUMNS >= 0, ROWS >= COLUMNS, ROWS >= -COLUMNS])
def test_an_edge_masks_less_than_noise_of_lower_contrast(is_bright):
    noise = np.random.default_rng(0).uniform(100, 140, ROWS.shape).astype(np.float32)
    edge_weight = compute_masking(np.float32(60 + 120 * is_bright)).weights[16, 16]
    assert edge_weight > 1.3 * compute_masking(noise).weights.mean()


def test_a_gradient_has_the_weights_of_a_flat_area():
    gradient = compute_masking(np.float32(128 + 3 * ROWS + 2 * COLUMNS)).weights
    flat = compute_masking(np.full(ROWS.shape, 128, np.float32)).weights
    assert gradient[8:-8, 8:-8] == pytest.approx(flat[8:-8, 8:-8], rel=1e-3)
