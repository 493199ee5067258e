"""The warp of a second sensor's raw image onto the RGB pixels. Training and deployment share it."""

import math
from functools import lru_cache

import cv2
import numpy as np

from paddleseg_ext.data.images import Array, resize_image
from paddleseg_ext.data.registration.geometry import (
    Size,
    get_size,
    have_same_aspect,
    is_inside,
    make_grid,
    make_resize_matrix,
    transform_points,
)
from paddleseg_ext.data.registration.rig import Rig
from paddleseg_ext.utils.errors import UserError

UNSEEN_VALUE = 0  # Also the value of no-data pixels, and of a failed sensor in ``SensorDropout``.

_OUTSIDE = -8.0
_LENS_GRID_STEP = 4  # Lens distortion is smooth, so it is computed on a grid and interpolated.
_MAX_ROUND_TRIP_ERROR = 2.0
_MIN_WARP_PIXELS = 640 * 480
_MIN_REDUCTION = 1.25  # A smaller one saves less than the resize costs.


def warp_second(second: Array, rig: Rig, rgb_size: Size) -> Array:
    """Resample the H×W image ``second`` bilinearly at the pixels of an RGB frame of ``rgb_size``.

    Either frame may have another resolution than in ``rig``. Pixels outside the overlap are ``UNSEEN_VALUE``.
    A large frame is warped at the second sensor's own resolution and then enlarged, which is several times faster.
    """
    maps = _get_maps(rig, rgb_size, get_size(second))
    warped = cv2.remap(second, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=UNSEEN_VALUE)
    return resize_image(warped, rgb_size)


def unwarp_second(warped: Array, rig: Rig) -> Array:
    """Invert ``warp_second``: resample the H×W image ``warped`` at the pixels of ``rig.second_size``."""
    # The outermost pixels would be interpolated with UNSEEN_VALUE.
    points = make_grid(rig.second_size).clip(1, np.subtract(rig.second_size, 2))
    points = transform_points(make_resize_matrix(rig.rgb_size, get_size(warped)), rig.map_to_rgb(points))
    positions = points.reshape(rig.second_size[1], rig.second_size[0], 2).astype(np.float32)
    return cv2.remap(warped, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def check_frame_sizes(rig: Rig, rgb_size: Size, second_size: Size, sources: tuple[object, object]) -> None:
    """Raise a ``UserError`` that names the source of a frame whose aspect ratio is not its camera's in ``rig``."""
    cameras = (("RGB camera", rig.rgb_size, rgb_size), ("second sensor", rig.second_size, second_size))
    for source, (name, expected, actual) in zip(sources, cameras, strict=True):
        if not have_same_aspect(expected, actual) or max(actual) > np.iinfo(np.int16).max - 1:
            raise UserError(
                f"{source} is {actual[0]}×{actual[1]}, but the rig's {name} is {expected[0]}×{expected[1]}. Give that "
                "camera's whole raw frames, or register these cameras with `paddleseg-ext register` and pass `rig`."
            )


def compute_overlap_mask(rig: Rig, rgb_size: Size) -> Array:
    """Return the H×W boolean mask of the pixels of an RGB frame of ``rgb_size`` that the second sensor sees."""
    return is_inside(_compute_positions(rig, rgb_size, rig.second_size), rig.second_size)


@lru_cache(maxsize=16)
def _get_maps(rig: Rig, rgb_size: Size, second_size: Size) -> tuple[Array, Array]:
    positions = _compute_positions(rig, _compute_warp_size(rig, rgb_size, second_size), second_size)
    is_seen = is_inside(positions, second_size)
    np.clip(positions, 0, np.array(second_size, np.float32) - 1, out=positions)
    positions[~is_seen] = _OUTSIDE
    return cv2.split(positions)  # OpenCV 5 is twice as fast with float maps as with fixed-point ones.


def _compute_warp_size(rig: Rig, rgb_size: Size, second_size: Size) -> Size:
    """Return ``rgb_size``, reduced until a pixel has the area of the second sensor's central pixel."""
    homography = np.array(rig.homography)
    denominator = homography[2] @ (rig.second_size[0] / 2, rig.second_size[1] / 2, 1)
    area_ratio = abs(np.linalg.det(homography) / denominator**3)
    area_ratio *= math.prod(rgb_size) / math.prod(rig.rgb_size) * math.prod(rig.second_size) / math.prod(second_size)
    reduction = math.sqrt(min(area_ratio, math.prod(rgb_size) / _MIN_WARP_PIXELS))
    if reduction < _MIN_REDUCTION:
        return rgb_size
    return round(rgb_size[0] / reduction), round(rgb_size[1] / reduction)


def _compute_positions(rig: Rig, rgb_size: Size, second_size: Size) -> Array:
    """Return the H×W×2 float32 position in the second sensor's frame of each RGB pixel."""
    step = _LENS_GRID_STEP if rig.rgb_lens or rig.second_lens else 1
    width, height = rgb_size
    margin = 0 if step == 1 else 1
    grid_size = (width // step + 3 * margin, height // step + 3 * margin)
    grid = (make_grid(grid_size) - margin) * step + (step - 1) / 2
    rgb_points = transform_points(make_resize_matrix(rgb_size, rig.rgb_size), grid)
    points = rig.map_to_second(rgb_points)
    # A distortion polynomial folds distant points back into the frame.
    if rig.second_lens is not None:
        round_trip_errors = np.linalg.norm(rig.map_to_rgb(points) - rgb_points, axis=1)
        is_folded = is_inside(points, rig.second_size) & ~(round_trip_errors < _MAX_ROUND_TRIP_ERROR)
        points[is_folded] = np.nan
    points = transform_points(make_resize_matrix(rig.second_size, second_size), np.nan_to_num(points, nan=-1e6))
    positions = points.reshape(grid_size[1], grid_size[0], 2).astype(np.float32)
    if step == 1:
        return positions
    return cv2.resize(positions, None, fx=step, fy=step)[step : step + height, step : step + width].copy()
