import numpy as np
import pytest

from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.utils.errors import UserError

NORMALIZE = {"type": "Normalize", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    "resizes",
    [
        [],
        [{"type": "Resize", "target_size": [64, 32]}],
        [{"type": "Resize", "target_size": [200, 50], "keep_ratio": True, "size_divisor": 32}],
        [{"type": "Resize", "target_size": [40, 60], "keep_ratio": True, "size_divisor": 1}],
        [{"type": "Padding", "target_size": [100, 80], "im_padding_value": 127.5}],
        [{"type": "ResizeByLong", "long_size": 50}],
        [{"type": "ResizeByShort", "short_size": 80}],
    ],
)
def test_preprocess_matches_paddleseg_transforms(resizes):
    pytest.importorskip("paddleseg_ext.plugin")
    from paddleseg.deploy.infer import DeployConfig

    preprocess = Preprocess.from_dict({"transforms": [*resizes, NORMALIZE]})
    assert preprocess.to_transforms() == [*resizes, NORMALIZE]
    rgb = np.random.default_rng(0).uniform(0, 255, (65, 97, 3)).astype(np.float32)
    expected = DeployConfig.load_transforms(preprocess.to_transforms())({"img": rgb[..., ::-1].copy()})["img"]
    frame = preprocess.scale.pad_frame(preprocess.scale.resize_frame(rgb))
    np.testing.assert_allclose(preprocess.normalize(frame), expected, atol=1e-5)


@pytest.mark.parametrize("transforms", [[], [{"type": "LimitLong"}, NORMALIZE], [NORMALIZE, {"type": "Resize"}]])
def test_preprocess_rejects_transforms_unsupported_by_export(transforms):
    with pytest.raises(UserError, match="could not repeat"):
        Preprocess.from_dict({"transforms": transforms})
