"""A run directory's files, and the write order that keeps them consistent if the process is killed."""

import pickle
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from paddleseg_ext import __version__
from paddleseg_ext.data.training_frames import write_training_frames
from paddleseg_ext.runs.schema import History, RunMetadata, validate_content
from paddleseg_ext.utils.errors import UserError
from paddleseg_ext.utils.files import (
    PARTIAL_SUFFIX,
    atomic_write,
    check_format_version,
    create_numbered_directory,
    read_json,
    read_yaml,
    remove_path,
    write_json,
    write_yaml,
)

FORMAT_VERSION = 2
WEIGHTS = "model.pdparams"
OPTIMIZER = "model.pdopt"
EMA_WEIGHTS = "ema_model.pdparams"
STATE = "state.json"
_RESERVED_NAMES = ("config.yml", "metrics.json", "report.html", "deploy.yaml", "predictions")


@dataclass(frozen=True)
class RunDirectory:
    """The directory ``root``, which holds a run or will receive one."""

    root: Path

    @classmethod
    def find_containing(cls, path: Path) -> Self | None:
        """Return the run of which ``path`` is the root, a checkpoint directory or a file, or None."""
        directory = path.parent if path.is_file() else path
        if re.fullmatch(r"best_model|iter_\d+", directory.name) and not cls(directory).exists:
            directory = directory.parent
        return cls(directory) if cls(directory).exists else None

    @property
    def exists(self) -> bool:
        return self.metadata_path.is_file()

    @property
    def metadata_path(self) -> Path:
        return self.root / "run.json"

    @property
    def config_path(self) -> Path:
        return self.root / "config.yml"

    @property
    def best_weights(self) -> Path:
        return self.root / "best_model" / WEIGHTS

    @property
    def sample_data(self) -> Path:
        return self.root / "sample_data"

    @property
    def teacher_directory(self) -> Path:
        return self.root / "teacher"

    @property
    def teacher_config_path(self) -> Path:
        return self.root / "teacher.yml"

    @property
    def model_labelled_directory(self) -> Path:
        return self.root / "model_labelled"

    def read_metadata(self) -> RunMetadata:
        """Read ``run.json``.

        Raises:
            UserError: If the file is damaged, or a later release wrote it.
        """
        return self._read_versioned_metadata()[1]

    def read_config(self) -> dict[str, Any]:
        """Read ``config.yml``, migrated to the current format version."""
        format_version, metadata = self._read_versioned_metadata()
        config = read_yaml(self.config_path)
        if format_version == 1 and config.get("optimizer", {}).get("type") == "Muon":
            config["optimizer"].setdefault("adamw_for", ["backbone", "conv_out"])  # The default of that version.
        if metadata.recipe.sample:  # The generated dataset moves with the run directory.
            for key in ("train_dataset", "val_dataset"):
                config[key]["dataset_root"] = str(self.sample_data.resolve())
        return config

    def read_history(self) -> dict[str, Any] | None:
        """Return the content of the newest valid ``state.json``, or None."""
        for checkpoint in reversed(self.list_checkpoints()):
            with suppress(UserError):
                return asdict(read_checkpoint_history(checkpoint))
        return None

    def list_checkpoints(self) -> list[Path]:
        """Return the ``iter_N`` directories, oldest first."""
        checkpoints = (path for path in self.root.glob("iter_*") if re.fullmatch(r"iter_\d+", path.name))
        return sorted(checkpoints, key=lambda path: int(path.name.removeprefix("iter_")))

    def get_checkpoint_path(self, step: int) -> Path:
        """Return the directory for the checkpoint of ``step``."""
        return self.root / f"iter_{step}"

    def get_weights_path(self) -> Path:
        """Return the weights of ``best_model``, or those of the newest checkpoint if there is no ``best_model``."""
        if self.best_weights.is_file():
            return self.best_weights
        checkpoints = self.list_checkpoints()
        if not checkpoints:
            raise UserError(f"The run {self.root} has saved no checkpoint yet. Wait for it, or resume it.")
        return get_evaluation_weights(checkpoints[-1])

    def check_available(self) -> None:
        """Raise a ``UserError`` if a new run would overwrite results. A run without checkpoints may restart."""
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"`save_dir` must be a directory, got the file {self.root}.")
        has_weights = self.list_checkpoints() or self.best_weights.parent.exists()
        if self.exists and has_weights:
            raise UserError(
                f"{self.root} already holds a run. Continue it with `resume_model`, or choose another `save_dir`."
            )
        if not self.exists and (has_weights or any((self.root / name).exists() for name in _RESERVED_NAMES)):
            raise UserError(f"{self.root} holds files that a run would overwrite. Choose another `save_dir`.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory and delete incomplete writes. The operating system releases a killed process's lock."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.root / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is training into {self.root}. Choose another `save_dir`.") from None
        with lock:
            for directory in (self.root, self.best_weights.parent, self.root / "predictions", *self.list_checkpoints()):
                for partial_path in directory.glob(f".*{PARTIAL_SUFFIX}"):
                    remove_path(partial_path)
            yield

    def write_metadata(self, metadata: RunMetadata, config: dict[str, Any], training_frames: Collection[str]) -> None:
        """Write ``run.json``, ``config.yml`` and the digests ``training_frames``."""
        versions = {"format_version": FORMAT_VERSION, "paddleseg_ext": __version__}
        write_json(self.metadata_path, versions | asdict(metadata))
        write_yaml(self.config_path, config)
        write_training_frames(self.root, training_frames)

    def save_checkpoint(self, step: int, pickles: Mapping[str, Any], state: Mapping[str, Any]) -> Path:
        """Write a checkpoint atomically, and return its directory.

        Args:
            step: The number of completed iterations.
            pickles: The object to pickle under each file name.
            state: The content of ``state.json``.
        """
        checkpoint = self.get_checkpoint_path(step)
        with atomic_write(checkpoint) as directory:
            directory.mkdir()
            for name, content in pickles.items():
                with (directory / name).open("wb") as stream:
                    pickle.dump(content, stream, protocol=4)
            write_json(directory / STATE, state)
        return checkpoint

    def prune_checkpoints(self, count: int) -> None:
        """Delete all but the newest ``count`` checkpoints; 0 keeps all. Each is renamed before its removal."""
        if count == 0:
            return
        for checkpoint in self.list_checkpoints()[:-count]:
            with suppress(PermissionError):  # On Windows, while one of its files is open. The next save retries.
                remove_path(checkpoint.replace(checkpoint.with_name(f".{checkpoint.name}{PARTIAL_SUFFIX}")))

    def archive_damaged_checkpoints(self, checkpoints: list[Path]) -> None:
        """Move each of ``checkpoints`` into a new ``damaged-N`` directory, so that its name can be reused."""
        for checkpoint in checkpoints:
            checkpoint.replace(create_numbered_directory(self.root / "damaged") / checkpoint.name)

    def promote_checkpoint(self, checkpoint: Path) -> None:
        """Copy the evaluation weights of ``checkpoint`` to ``best_model`` atomically."""
        weights = get_evaluation_weights(checkpoint)
        if self.best_weights.parent.exists():
            with atomic_write(self.best_weights) as partial_path:
                shutil.copyfile(weights, partial_path)
        else:
            with atomic_write(self.best_weights.parent) as partial_directory:
                partial_directory.mkdir()
                shutil.copyfile(weights, partial_directory / WEIGHTS)

    def _read_versioned_metadata(self) -> tuple[int, RunMetadata]:
        content = read_json(self.metadata_path)
        format_version = validate_content(_VersionHeader, content, self.metadata_path).format_version
        check_format_version(format_version, FORMAT_VERSION, self.metadata_path)
        return format_version, validate_content(RunMetadata, content, self.metadata_path)


@dataclass(frozen=True)
class _VersionHeader:
    format_version: int


def read_checkpoint_history(checkpoint: Path) -> History:
    """Read the ``state.json`` of ``checkpoint``, or raise a ``UserError`` if it is missing or damaged."""
    return validate_content(History, read_json(checkpoint / STATE), checkpoint / STATE)


def get_evaluation_weights(checkpoint: Path) -> Path:
    """Return the EMA weights of ``checkpoint`` if it has them, and otherwise its model weights."""
    return checkpoint / EMA_WEIGHTS if (checkpoint / EMA_WEIGHTS).is_file() else checkpoint / WEIGHTS


def find_weights(path: Path) -> Path:
    """Return the weights file of a run directory or a checkpoint directory, or ``path`` itself if it is a file.

    Raises:
        UserError: If ``path`` is none of these.
    """
    if RunDirectory(path).exists:
        return RunDirectory(path).get_weights_path()
    weights = get_evaluation_weights(path) if path.is_dir() else path
    if not weights.is_file():
        problem = "is neither a run directory nor a checkpoint" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Pass the directory that `train` saved to, or a .pdparams file.")
    return weights
