import numpy as np
import pytest
from helpers.selection_inputs import make_drive

av = pytest.importorskip("av")

from paddleseg_ext.data.video import PixelConverter, Video  # noqa: E402


def encode_video(path, codec, options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"g": "12", **options})
        stream.height, stream.width = 64, 96
        for image in make_drive(0, 80):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("closed.mp4", "libx264", {"bf": "3"}),
        ("open.mkv", "libx264", {"x264-params": "open-gop=1:bframes=4:b-adapt=0:scenecut=0"}),
        ("open.ts", "mpeg2video", {"bf": "2"}),
        ("reordered.avi", "libx264", {"bf": "3"}),
    ],
)
@pytest.mark.parametrize("numbers", [[0, 79], [11, 12, 47], [23, 38, 40, 71], list(range(1, 80, 17))])
def test_selected_frames_equal_those_of_a_full_decode(tmp_path, name, codec, options, numbers):
    encode_video(tmp_path / name, codec, options)
    with av.open(str(tmp_path / name)) as container:
        converter = PixelConverter(container.streams.video[0], name)
        expected = [converter.convert(frame) for frame in container.decode(video=0)]
    video = Video(tmp_path / name)
    frames = list(video.decode_selected_frames(numbers))
    assert [frame.number for frame in frames] == numbers
    assert np.array_equal([frame.pixels for frame in frames], [expected[number] for number in numbers])
    assert video.describe_errors() == []


def test_only_packets_from_the_preceding_keyframe_are_decoded(tmp_path):
    encode_video(tmp_path / "a.mp4", "libx264", {"x264-params": "bframes=0:scenecut=0"})
    assert np.flatnonzero(Video(tmp_path / "a.mp4")._find_needed_packets([26, 60])).tolist() == [24, 25, 26, 60]
