import logging
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import av
import numpy as np
import pytest
from helpers.live_sources import (
    PASSWORD,
    HttpCamera,
    RtspCamera,
    draw_number,
    make_numbered_image,
    read_number,
    wait_until,
)
from helpers.rigs import make_rig
from helpers.video_files import write_video

from paddleseg_ext.deploy import Predictor
from paddleseg_ext.deploy.streams.reader import CaptureClock, LiveReader
from paddleseg_ext.deploy.streams.sources import parse_source

pytestmark = pytest.mark.timeout(180)
requires_mediamtx = pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx (conda-forge) is not on PATH")


@pytest.fixture(scope="module")
def predictor(rgb_export):
    return Predictor(rgb_export, backend="onnxruntime", threads=1)


@pytest.fixture
def verbose_ffmpeg_log(caplog):
    caplog.set_level(1)
    av.logging.set_level(av.logging.TRACE)
    yield
    av.logging.set_level(None)


@contextmanager
def serve_directory(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def count_reader_threads():
    return sum(thread.name.startswith("LiveReader") for thread in threading.enumerate())


@pytest.mark.parametrize("frame_stride", [1, 4])
def test_file_loses_no_frame(predictor, tmp_path, frame_stride):
    write_video(str(tmp_path / "in.mkv"), [make_numbered_image(number) for number in range(14)])
    results = list(predictor.stream(tmp_path / "in.mkv", frame_stride=frame_stride))
    assert [result.frame_index for result in results] == list(range(0, 14, frame_stride))
    for result in results:
        np.testing.assert_array_equal(result.image, make_numbered_image(result.frame_index))
        np.testing.assert_array_equal(result.mask, predictor(result.image))
        assert result.timestamp == pytest.approx(result.frame_index / 10)
        assert result.dropped_count == 0


def test_bgr_predictor_gives_bgr_images_and_probabilities(rgb_export, tmp_path):
    write_video(str(tmp_path / "in.mkv"), [make_numbered_image(0)] * 2)
    predictor = Predictor(rgb_export, backend="onnxruntime", threads=1, bgr=True)
    result = next(predictor.stream(tmp_path / "in.mkv", probabilities=True))
    assert result.image[40, 0].tolist() == [0, 0, 200]
    assert result.mask[40, 0] == 0
    np.testing.assert_array_equal(result.probabilities, predictor.probabilities(result.image))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"frame_stride": 0}, "frame_stride"), ({"timeout": 0}, "timeout"), ({"second_source": "b.mp4"}, "one sensor")],
)
def test_invalid_argument_is_rejected_before_iteration(predictor, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        predictor.stream("a.mp4", **arguments)


def test_slow_consumer_gets_the_newest_frame_and_the_dropped_count(predictor):
    with HttpCamera() as camera, closing(predictor.stream(camera.url)) as results:
        start_time = time.time()
        previous = next(results)
        first_number = read_number(previous.image)
        assert (previous.frame_index, previous.dropped_count) == (0, 0)
        for _ in range(3):
            minimum_count = camera.sent_count + 40
            wait_until(lambda: camera.sent_count >= minimum_count)  # noqa: B023
            result = next(results)
            number = read_number(result.image)
            assert result.dropped_count == number - read_number(previous.image) - 1
            assert result.dropped_count > 10
            assert result.frame_index == number - first_number
            assert result.mask[40, 64] == number % 3
            assert start_time < previous.timestamp < result.timestamp
            assert result.timestamp < result.timestamp + result.latency < time.time() + 0.01
            previous = result
    assert count_reader_threads() == 0


def test_frames_skipped_by_the_stride_do_not_count_as_dropped(predictor):
    with HttpCamera() as camera, closing(predictor.stream(camera.url, frame_stride=5)) as results:
        first, second = islice(results, 2)
    assert second.dropped_count >= 0
    assert read_number(second.image) - read_number(first.image) == 5 + second.dropped_count


def test_network_is_warmed_up_on_a_frame_that_is_not_yielded(predictor, monkeypatch):
    numbers = []
    monkeypatch.setattr(predictor.segmenter, "predict_labels", lambda frame: numbers.append(read_number(frame)))
    with HttpCamera() as camera, closing(predictor.stream(camera.url)) as results:
        result = next(results)
    assert numbers[1:] == [read_number(result.image)]
    assert numbers[0] < numbers[1]


def test_stalled_second_sensor_is_flagged_and_resumes(pair_export, caplog):
    predictor = Predictor(pair_export, backend="onnxruntime", threads=1)
    with (
        HttpCamera() as camera,
        HttpCamera(lambda _: np.full((48, 128, 3), 255, np.uint8)) as thermal,
        closing(predictor.stream(camera.url, thermal.url)) as results,
    ):
        assert next(result for result in results if not result.is_second_stalled).mask[40, 64] == 3
        thermal.frame_limit = 0
        stalled = next(result for result in results if result.is_second_stalled)
        assert stalled.mask[40, 64] == read_number(stalled.image) % 3
        thermal.frame_limit = float("inf")
        assert next(result for result in results if not result.is_second_stalled).mask[40, 64] == 3
    assert f"The second sensor {thermal.public_url} has stalled" in caplog.text


@pytest.mark.parametrize(("time_offset", "second_lag"), [(0.6, 0.6), (-0.6, -0.6), (3.0, 0.0)])
def test_rig_time_offset_pairs_simultaneous_live_frames(pair_export, monkeypatch, time_offset, second_lag):
    start_time = time.monotonic() - 1

    def make_clock_image(lag):
        return lambda _: draw_number(np.zeros((48, 128, 3), np.uint8), int(100 * (time.monotonic() - start_time - lag)))

    rig = make_rig(np.eye(3), rgb_size=(128, 48), second_size=(128, 48), time_offset=time_offset)
    predictor = Predictor(pair_export, backend="onnxruntime", threads=1, rig=rig)
    frames = []
    monkeypatch.setattr(predictor.segmenter, "predict_labels", frames.append)
    with (
        HttpCamera(make_clock_image(0)) as camera,
        HttpCamera(make_clock_image(second_lag)) as thermal,
        closing(predictor.stream(camera.url, thermal.url)) as results,
    ):
        frame_indices = [result.frame_index for result in islice(results, 40)]
    assert frame_indices == sorted(set(frame_indices))
    centiseconds = [read_number(frame[..., 2:]) - read_number(frame) for frame in frames]
    assert abs(np.median(centiseconds)) < 15


def test_lost_stream_backs_off_and_times_out_without_repeating_a_frame(predictor):
    numbers = []
    with HttpCamera() as camera, closing(predictor.stream(camera.url, timeout=3)) as results:
        next(results)
        camera.is_online = False
        with pytest.raises(ValueError, match=f"{camera.public_url} gave no frame for 3 s"):
            numbers.extend(read_number(result.image) for result in results)
    assert numbers == sorted(set(numbers))
    retry_intervals = np.diff(camera.connection_times[1:])
    assert len(retry_intervals) >= 1
    assert (retry_intervals >= np.minimum(0.2 * 2.0 ** np.arange(len(retry_intervals)), 2)).all()


@pytest.mark.usefixtures("verbose_ffmpeg_log")
def test_password_is_in_no_log_or_exception(predictor, caplog, capfd):
    with HttpCamera() as camera:
        with closing(predictor.stream(f"{camera.url}?pwd={PASSWORD}")) as results:
            result = next(results)
        with pytest.raises(ValueError, match="401") as raised:
            next(predictor.stream(camera.url.replace("user:", "other:")))
    assert raised.value.__context__ is None
    for text in (repr(result), "".join(traceback.format_exception(raised.value)), caplog.text, *capfd.readouterr()):
        assert PASSWORD not in text


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_self_signed_certificate_needs_ssl_cert_file(predictor, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    subject = "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *subject.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with HttpCamera(tls_context=context) as camera:
        with pytest.raises(ValueError, match="set SSL_CERT_FILE"):
            next(predictor.stream(camera.url))
        assert camera.connection_times == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        assert next(predictor.stream(camera.url)).mask.shape == (48, 128)


def test_url_of_a_recording_or_a_playlist_is_rejected(predictor, tmp_path, capfd):
    write_video(str(tmp_path / "in.mkv"), [make_numbered_image(0)] * 5)
    (tmp_path / "in.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nsegment.ts\n")
    with serve_directory(tmp_path) as url:
        with pytest.raises(ValueError, match="is a recording"):
            next(predictor.stream(f"{url}/in.mkv"))
        with pytest.raises(ValueError, match="cannot be read"):
            next(predictor.stream(f"{url}/in.m3u8"))
    assert "segment.ts" not in capfd.readouterr().err  # The server's request log.


def test_frames_from_damage_to_the_next_keyframe_are_skipped(tmp_path):
    path = tmp_path / "in.mp4"
    options = {"g": "10", "bf": "0", "x264-params": "scenecut=0:sliced-threads=0:slices=3"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options=options)
        stream.codec_context.width = 128
        stream.codec_context.height = 48
        for number in range(15):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_numbered_image(number), format="rgb24")))
        container.mux(stream.encode())
    content = bytearray(path.read_bytes())
    with av.open(path) as container:
        packet = list(container.demux())[3]
    content[packet.pos + 4 + int.from_bytes(bytes(packet)[:4]) + 4] = 12  # The second slice becomes filler data.
    path.write_bytes(content)
    with av.open(path) as container:
        frames = LiveReader(parse_source("rtsp://127.0.0.1/unused"))._decode_intact_frames(container, [])
        numbers = [read_number(frame.to_ndarray(format="rgb24")) for frame, _ in frames]
    assert numbers == [0, 1, 2, 10, 11, 12, 13, 14]


def test_clock_dates_delayed_frames_by_their_timestamps():
    clock = CaptureClock()
    delays = [0.3, 0.2, 0.1, 0, 0, 0.5, 0.4, 0.3]
    times = [clock.estimate_capture_time(index / 10, 500 + index / 10 + delay) for index, delay in enumerate(delays)]
    np.testing.assert_allclose(times[3:], 500 + np.arange(3, 8) / 10, atol=1e-3)


def test_clock_follows_a_camera_clock_that_is_100_ppm_slow():
    clock = CaptureClock()
    times = [clock.estimate_capture_time(second * 0.9999, second) for second in range(36_000)]
    assert times[-1] == pytest.approx(35_999, abs=1e-3)


@requires_mediamtx
def test_rtsp_stream_survives_a_killed_server(predictor, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with RtspCamera(tmp_path) as camera, closing(predictor.stream(camera.url, timeout=120)) as stream:
        results = list(islice(stream, 5))
        for _ in range(2):
            camera.kill_server()
            camera.start_server()
            restart_number = len(camera.capture_times)
            while read_number(results[-1].image) < restart_number:
                results.append(next(stream))
    numbers = [read_number(result.image) for result in results]
    assert numbers == sorted(set(numbers))
    assert [result.mask[40, 64] for result in results] == [number % 3 for number in numbers]
    for number, result in zip(numbers, results, strict=True):
        assert result.timestamp > camera.capture_times[number] - 0.01
    assert caplog.text.count("Reconnected to rtsp://127.0.0.1") >= 2
    assert PASSWORD not in caplog.text
    assert (tmp_path / "mediamtx.log").read_text().count("listener opened") == 3
