import multiprocessing
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from paddleseg_ext.data import specification
from paddleseg_ext.data.frame_cache import FrameCache
from paddleseg_ext.data.frame_source import FrameSource
from paddleseg_ext.data.layouts import Sample
from paddleseg_ext.data.rare_classes import paste_class
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.utils.errors import UserError

SPECIFICATION = DatasetSpecification(class_names=tuple(map(str, range(4))))


@pytest.fixture
def samples(tmp_path):
    """Twenty frames whose pixel values are 80 × their class id. Only the last has class 2, and none has class 3."""
    samples = []
    for index in range(20):
        mask = np.zeros((40, 60), np.uint8)
        mask[20:] = 1
        mask[24:32, 10:18] = 2 if index == 19 else 1
        Image.fromarray(mask).save(tmp_path / f"m{index}.png")
        Image.fromarray(np.dstack([mask * 80] * 3)).save(tmp_path / f"i{index}.png")
        samples.append(Sample(image=tmp_path / f"i{index}.png", mask=tmp_path / f"m{index}.png"))
    return samples


def draw_frames(source, count=400):
    np.random.seed(0)
    return [source(0) for _ in range(count)]


def test_rare_frame_frequency_follows_class_weights(samples):
    weights = np.array([1200 * 20, 1200 * 20 - 64, 64]) ** -0.25
    rare_probability = weights[2] / weights.sum()
    has_rare_class = [
        (mask == 2).any() for _, mask in draw_frames(FrameSource(samples, SPECIFICATION, rare_frames=0.5))
    ]
    assert np.mean(has_rare_class) == pytest.approx(0.5 * (rare_probability + (1 - rare_probability) / 20), abs=0.06)


def test_rare_pastes_copy_pixels_and_do_not_modify_cache(samples):
    source = FrameSource(samples, SPECIFICATION, rare_pastes=1, cache_bytes=1 << 20)
    frames = draw_frames(source)
    assert np.mean([(mask == 2).any() for _, mask in frames]) == pytest.approx(1 - np.exp(-1), abs=0.07)
    assert all(np.array_equal(frame[..., 0], mask * 80) for frame, mask in frames)
    assert not any((mask[:19] == 2).any() for _, mask in frames)
    assert len({np.flatnonzero(mask == 2)[0] % 60 for _, mask in frames if (mask == 2).any()}) > 30


@given(seed=st.integers(0, 999), size=st.tuples(st.integers(1, 50), st.integers(1, 50)))
def test_paste_class_fits_any_frame_size_and_preserves_float_values(seed, size):
    source = np.full((30, 20, 4), 7.25, np.float32), np.ones((30, 20), np.uint8)
    frame, mask = paste_class(
        np.zeros((*size, 4), np.uint8), np.zeros(size, np.uint8), source, 1, np.random.default_rng(seed)
    )
    assert mask.any()
    np.testing.assert_allclose(frame, np.dstack([mask * 7.25] * 4), rtol=1e-5)


def test_resized_frames_are_cached_up_to_byte_limit(samples, monkeypatch):
    decoded = []
    decode = specification.decode_image
    monkeypatch.setattr(specification, "decode_image", lambda path: decoded.append(path.name) or decode(path))
    source = FrameSource(samples, SPECIFICATION, short_side=20, cache_bytes=20 * 30 * 4)
    for index in (19, 0, 19, 0):
        frame, mask = source(index)
        assert mask.shape == (20, 30)
        assert np.array_equal(frame[..., 0], mask * 80)
        assert mask.any()
    assert decoded == ["i19.png", "i0.png", "i0.png"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="loader processes are forked")
def test_frame_that_one_process_decodes_is_cached_for_the_others(samples):
    source = FrameSource([*samples, samples[19]], SPECIFICATION, cache_bytes=1 << 20)
    expected_frame, expected_mask = SPECIFICATION.read_sample(samples[19])
    worker = multiprocessing.get_context("fork").Process(target=source, args=[19])
    worker.start()
    worker.join()
    samples[19].image.unlink()
    frame, mask = source(len(samples))
    np.testing.assert_array_equal(frame, expected_frame)
    np.testing.assert_array_equal(mask, expected_mask)


def test_cache_keeps_each_frames_shape_and_dtype():
    rng = np.random.default_rng(0)
    frames = [rng.integers(256, size=(3, 5, 3), dtype=np.uint8), rng.random((7, 2, 4), np.float32)]
    cache = FrameCache(range(2), 1000)
    for key, frame in enumerate(frames):
        cache.put(key, frame, np.full(frame.shape[:2], key, np.uint8))
    for key, frame in enumerate(frames):
        np.testing.assert_array_equal(cache.get(key)[0], frame, strict=True)
        np.testing.assert_array_equal(cache.get(key)[1], np.full(frame.shape[:2], key))


def test_invalid_mask_raises_when_its_frame_is_read(samples):
    samples[3].mask.write_bytes(b"")
    source = FrameSource(samples, SPECIFICATION, rare_pastes=1)
    with pytest.raises(UserError, match=r"m3\.png"):
        source(3)


@pytest.mark.parametrize("option", [{"rare_frames": 50}, {"rare_pastes": "yes"}, {"short_side": 0.5}])
def test_invalid_option_is_named_in_error(samples, option):
    with pytest.raises(UserError, match=next(iter(option))):
        FrameSource(samples, SPECIFICATION, **option)
