"""Loading a model for inference from a run directory or a weights file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import paddle

from paddleseg_ext.data.class_mapping import ClassMapping
from paddleseg_ext.data.layouts import DatasetDirectory
from paddleseg_ext.data.preprocess import Preprocess
from paddleseg_ext.data.specification import DatasetSpecification
from paddleseg_ext.data.training_frames import compute_frame_digests, read_training_frames
from paddleseg_ext.deploy.segmenter import Segmenter
from paddleseg_ext.evaluation.scoring import DatasetReference, compute_split_fingerprint
from paddleseg_ext.models.merged_classes import MergedClassNetwork
from paddleseg_ext.models.weights import load_weights, read_weights
from paddleseg_ext.runs.run_directory import RunDirectory, find_weights
from paddleseg_ext.training.config.accessors import has_dataset
from paddleseg_ext.training.config.build import Builder
from paddleseg_ext.training.config.dataset_blocks import check_dataset_blocks, open_config_dataset
from paddleseg_ext.training.config.resolve import resolve_inference_config
from paddleseg_ext.training.config.resolved import ResolvedConfig
from paddleseg_ext.training.paddle_segmenter import PaddleNetwork, PaddleSegmenter
from paddleseg_ext.training.random_state import preserve_random_state
from paddleseg_ext.utils.errors import UserError


@dataclass(frozen=True)
class TrainedModel:
    """A model in evaluation mode, with its config.

    Attributes:
        weights: The file that the weights were loaded from, or None.
        bit_depth: The first sensor's, where it differs from that of the training frames.
        class_mapping: The classes of ``config`` that ``model`` merges.
    """

    model: paddle.nn.Layer
    config: ResolvedConfig
    weights: Path | None = None
    bit_depth: int | None = None
    class_mapping: ClassMapping = field(default_factory=ClassMapping)

    @property
    def specification(self) -> DatasetSpecification:
        return self.config.specification.with_bit_depth(self.bit_depth).merge_classes(self.class_mapping)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.specification.class_names

    @property
    def preprocess(self) -> Preprocess:
        return self.specification.preprocess

    @property
    def test_config(self) -> dict[str, Any]:
        return self.config.test_config

    def merge_classes(self, mapping: ClassMapping) -> "TrainedModel":
        """Return a model whose probability of each merged class is the sum of its members'.

        Raises:
            UserError: If ``mapping`` has an unknown class, or leaves fewer than two.
        """
        if not mapping:
            return self
        model = MergedClassNetwork(self.model, self.specification.merge_classes(mapping).merged_ids)
        model.eval()
        return replace(self, model=model, class_mapping=mapping)

    def create_segmenter(self) -> Segmenter:
        """Return a segmenter that runs the model with its own preprocessing and ``test_config``."""
        network = PaddleNetwork(self.model, self.preprocess)
        return PaddleSegmenter(
            network, class_names=self.class_names, preprocess=self.preprocess, test_config=self.test_config
        )

    def get_dataset_reference(self) -> DatasetReference:
        """Return the location of the model's dataset, and the frames that it was trained on."""
        reference = self.config.dataset_reference
        run = RunDirectory.find_containing(self.weights) if self.weights else None
        if run is None:
            return reference
        training_frames = find_training_frames(run)
        return replace(reference, training_frames=training_frames, has_train_changed=training_frames is None)

    def open_data(self, root: Path | None = None) -> tuple[DatasetDirectory, DatasetSpecification]:
        """Open the dataset at ``root``, or else the model's own, as ``DatasetReference.open_dataset`` does."""
        config = self.config.to_dict()
        if root is None and has_dataset(config):
            check_dataset_blocks(config, "The config")
        return self.get_dataset_reference().open_dataset(self.specification, root, self.bit_depth)


def load_trained(
    model_path: Path | None, config: str | None = None, opts: Sequence[str] | None = None, data: Path | None = None
) -> TrainedModel:
    """Build a model in evaluation mode and load its weights.

    Args:
        model_path: A run directory, a checkpoint directory or a weights file. With None the weights are random.
        config: A config file or a shipped config's name. Weights outside a run directory need it.
        opts: Changes to the config, each as ``key=value``.
        data: For weights outside a run directory, the dataset that gives the classes. By default the config's.

    Raises:
        UserError: If the config is missing or invalid, or the weights do not match it.
    """
    weights = None if model_path is None else find_weights(model_path)
    source = config or f"The config of {model_path}"
    resolved_config = resolve_inference_config(weights, config, opts or (), data, source)
    # The initializers draw from the global generators, and some backbones give their parameters fixed names.
    with preserve_random_state(), paddle.utils.unique_name.guard():
        model = Builder(resolved_config.to_dict(), source).build("model")
    if weights is not None:
        load_weights(model, read_weights(weights), weights)
    model.eval()
    return TrainedModel(model, resolved_config, weights)


def find_training_frames(run: RunDirectory) -> frozenset[str] | None:
    """Return the digests of the frames that ``run`` was trained on, or None if they are unknown."""
    training_frames = read_training_frames(run.root)
    return _recover_training_frames(run) if training_frames is None else training_frames


def _recover_training_frames(run: RunDirectory) -> frozenset[str] | None:
    """Migrate a run of format version 1, which stored only a fingerprint of its whole training split."""
    fingerprint = run.read_metadata().train_fingerprint
    config = run.read_config()
    with suppress(UserError, OSError):
        samples = open_config_dataset(config, run.root).get_split("train")
        if compute_split_fingerprint(samples) == fingerprint:
            return frozenset(compute_frame_digests(samples))
    return None
