import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from paddleseg_ext.data.augment import RandomColorJitter, RandomFlip, RandomScaleCrop


@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.25, 0.5, 1, 1.5, 2]), crop=st.integers(8, 150))
def test_random_scale_crop_keeps_frame_and_mask_aligned(seed, scale, crop):
    rows, columns = np.mgrid[:60, :80]
    frame = np.dstack([columns, rows, rows, columns]).astype(np.float32)
    transform = RandomScaleCrop(crop_size=[crop, 40], min_scale=scale, max_scale=scale)
    image, (x, y) = transform.apply(
        frame, [columns.astype(np.uint8), rows.astype(np.uint8)], np.random.default_rng(seed)
    )

    assert image.shape == (40, crop, 4)
    valid_mask = x != 255
    assert valid_mask.sum() == min(crop, 80 * scale) * min(40, 60 * scale)
    assert np.abs(image - np.dstack([x, y, y, x]))[valid_mask].max() <= 0.52
    assert np.median(np.diff(image[0, valid_mask[0], 0])) == pytest.approx(1 / scale, abs=0.04)
    assert (image[~valid_mask] == 128).all()


@given(seed=st.integers(0, 10**6), width=st.integers(1, 250), height=st.integers(1, 250))
def test_random_scale_crop_is_aligned_and_filled_at_any_scale(seed, width, height):
    rows, columns = np.mgrid[:height, :width]
    frame = np.dstack([columns, rows, rows]).astype(np.float32)
    scale = np.random.default_rng(seed).uniform(0.1, 3)
    transform = RandomScaleCrop(crop_size=[50, 40], min_scale=scale, max_scale=scale, focus=0)
    image, (x, y) = transform.apply(frame, [columns.astype(np.uint8), rows.astype(np.uint8)], np.random.default_rng(0))
    valid_mask = x != 255
    assert valid_mask.sum() == np.clip(round(width * scale), 1, 50) * np.clip(round(height * scale), 1, 40)
    assert np.abs(image - np.dstack([x, y, y]))[valid_mask].max() <= 0.52


def test_random_scale_crop_accepts_strip_beyond_opencv_size_limit():
    strip = np.full((40_000, 16, 3), 7, np.uint8)
    image, _ = RandomScaleCrop(crop_size=[8, 8]).apply(strip, [], np.random.default_rng(0))
    assert (image == 7).all()


@pytest.mark.parametrize(
    ("index", "name", "enhancer"),
    [
        (0, "brightness", ImageEnhance.Brightness),
        (1, "contrast", ImageEnhance.Contrast),
        (2, "saturation", ImageEnhance.Color),
    ],
)
def test_color_jitter_matches_pillow(index, name, enhancer):
    rgb = np.random.default_rng(1).integers(0, 256, (20, 30, 3), np.uint8)
    jitter = RandomColorJitter(**{"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0, name: 0.9}, prob=1)
    factor = 1 + np.random.default_rng(4).uniform(-0.9, 0.9, 4)[index]
    actual, _ = jitter.apply(rgb, [], np.random.default_rng(4))
    assert abs(factor - 1) > 0.01
    np.testing.assert_allclose(actual, np.asarray(enhancer(Image.fromarray(rgb)).enhance(factor), float), atol=2)


def test_focus_oversamples_small_class_and_frame_border():
    mask = np.zeros((200, 300), np.uint8)
    mask[20:22, 250:252] = 1
    mask[-1] = 2

    def compute_crop_fraction(class_id, **focus):
        transform = RandomScaleCrop(crop_size=[60, 60], **focus)
        rng = np.random.default_rng(0)
        return np.mean(
            [(transform.apply(np.dstack([mask] * 3), [mask], rng)[1][0] == class_id).any() for _ in range(200)]
        )

    assert compute_crop_fraction(1) < 0.1 < 0.8 < compute_crop_fraction(1, focus=1)
    assert compute_crop_fraction(2) < 0.04 < 0.08 < compute_crop_fraction(2, focus=0)


def test_random_scale_crop_accepts_fully_ignored_mask():
    mask = np.full((50, 50), 255, np.uint8)
    _, (cropped,) = RandomScaleCrop(crop_size=[8, 8], focus=1).apply(
        np.dstack([mask] * 3), [mask], np.random.default_rng(0)
    )
    assert (cropped == 255).all()


@pytest.mark.parametrize(("horizontal", "vertical", "axes"), [(0, 0, ()), (1, 0, (1,)), (0, 1, (0,)), (1, 1, (0, 1))])
def test_random_flip_mirrors_frame_and_mask(horizontal, vertical, axes):
    frame = np.arange(3 * 5 * 4, dtype=np.uint8).reshape(3, 5, 4)
    mask = np.arange(3 * 5, dtype=np.uint8).reshape(3, 5)
    transform = RandomFlip(horizontal=horizontal, vertical=vertical)
    actual_frame, (actual_mask,) = transform.apply(frame, [mask], np.random.default_rng(0))
    np.testing.assert_array_equal(actual_frame, np.flip(frame, axes))
    np.testing.assert_array_equal(actual_mask, np.flip(mask, axes))


def test_random_flip_defaults_to_horizontal_flip_of_half_the_frames():
    frame = np.arange(2 * 2 * 3, dtype=np.uint8).reshape(2, 2, 3)
    rng = np.random.default_rng(0)
    corners = [RandomFlip().apply(frame, [], rng)[0][0, 0, 0] for _ in range(400)]
    assert set(corners) == {frame[0, 0, 0], frame[0, 1, 0]}
    assert corners.count(frame[0, 1, 0]) == pytest.approx(200, abs=30)


def test_hue_jitter_rotates_hsv_hue_by_drawn_angle_and_preserves_gray_and_second_sensor():
    frame = np.array([[[90, 160, 110, 33], [128, 128, 128, 77]]], np.float32)
    jitter = RandomColorJitter(brightness=0, contrast=0, saturation=0, hue=60, prob=1)
    original_hue = colorsys.rgb_to_hsv(*frame[0, 0, :3])[0]
    for seed in range(10):
        expected_degrees = np.random.default_rng(seed).uniform(-60, 60, 4)[3]
        actual, _ = jitter.apply(frame, [], np.random.default_rng(seed))
        actual_degrees = 360 * (colorsys.rgb_to_hsv(*actual[0, 0, :3])[0] - original_hue)
        assert actual_degrees == pytest.approx(expected_degrees, abs=2.3)  # HSV's hexagon is within 1.12° of a circle.
        np.testing.assert_allclose(actual[0, 1], frame[0, 1], atol=1e-3)
        assert actual[0, 0, 3] == 33
