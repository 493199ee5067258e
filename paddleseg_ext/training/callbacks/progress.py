"""Progress output during training: the progress bar, VisualDL logs and example predictions."""

import logging
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from paddleseg_ext.data.images import Array
from paddleseg_ext.evaluation.metrics import Scores
from paddleseg_ext.utils.files import atomic_write

logger = logging.getLogger(__name__)


class ProgressLogger:
    """Shows a progress bar in a terminal, and otherwise logs a line every ``log_iters`` steps."""

    def __init__(self, directory: Path, *, start: int, stop: int, log_iters: int, use_vdl: bool) -> None:
        self.directory = directory
        self.start = start
        self.stop = stop
        self.log_iters = log_iters
        self.bar = tqdm(desc="Training", initial=start, total=stop, disable=None, dynamic_ncols=True, smoothing=0.02)
        self.writer = None
        if use_vdl:
            from visualdl import LogWriter

            self.writer = LogWriter(str(directory), file_name="")
        self.start_time = time.monotonic()
        self.losses: list[float] = []
        self.wait_seconds = 0.0

    def add_data_wait(self, seconds: float) -> None:
        """Record the time for which a step waited for its batch."""
        self.wait_seconds += seconds

    def log_steps(self, step: int, losses: Sequence[float], learning_rate: float) -> float | None:
        """Record the ``losses`` up to ``step``. Return the mean loss of the logging interval that it ends, or None."""
        self.bar.update(len(losses))
        self.losses += losses
        if step % self.log_iters != 0 and step != self.stop:
            return None
        mean_loss = float(np.mean(self.losses))
        data_wait = self.wait_seconds / len(self.losses)
        self.losses = []
        self.wait_seconds = 0.0
        self.bar.set_postfix_str(f"loss {mean_loss:.4f}, data wait {data_wait:.3f} s", refresh=False)
        if self.bar.disable:
            step_seconds = (time.monotonic() - self.start_time) / (step - self.start)
            time_left = tqdm.format_interval(step_seconds * (self.stop - step))
            template = "iter %d/%d  loss %.4f  lr %.2e  %.3f s/iter  data wait %.3f s  %s left"
            logger.info(template, step, self.stop, mean_loss, learning_rate, step_seconds, data_wait, time_left)
        self._write_scalars(step, {"Train/loss": mean_loss, "Train/lr": learning_rate, "Train/reader_cost": data_wait})
        return mean_loss

    def log_evaluation(self, step: int, scores: Scores, images: Iterable[Array], *, is_best: bool) -> None:
        """Log ``scores``, and write ``images`` to VisualDL. Those of the best model also go to ``predictions/``."""
        logger.info("iter %d: val mIoU %.2f%s", step, 100 * scores.miou, ", the best so far" if is_best else "")
        self._write_scalars(
            step, {"Evaluate/mIoU": scores.miou, "Evaluate/mAcc": scores.macc, "Evaluate/Acc": scores.pixel_accuracy}
        )
        ious = {f"IoU/{_make_tag(class_id, each.name)}": each.iou for class_id, each in enumerate(scores.classes)}
        self._write_scalars(step, {tag: iou for tag, iou in ious.items() if iou is not None})
        for number, image in enumerate(images, 1):
            if self.writer:
                self.writer.add_image(f"Evaluate/frame_truth_prediction_{number}", image, step)
            if is_best:
                with atomic_write(self.directory / "predictions" / f"val_{number}.jpg") as partial_path:
                    Image.fromarray(image).save(partial_path, format="JPEG", quality=90)

    def close(self) -> None:
        """Close the progress bar and flush the VisualDL log."""
        self.bar.close()
        if self.writer:
            self.writer.close()

    def _write_scalars(self, step: int, values: dict[str, float]) -> None:
        if self.writer:
            for tag, value in values.items():
                self.writer.add_scalar(tag, value, step)


def _make_tag(class_id: int, class_name: str) -> str:
    """Return a unique tag for a class. VisualDL refuses ``%`` in a tag, and groups by ``/``."""
    return re.sub(r"[%/]", "_", f"{class_id} {class_name}")
