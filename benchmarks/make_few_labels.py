"""Copy a dataset's RGB frames, and keep the masks of only a few evenly spaced training frames.

The dataset is written to ``SAVE_DIR``, and the other training frames to ``SAVE_DIR-unlabelled``.
"""

import argparse
import shutil
from pathlib import Path

from paddleseg_ext.data.layouts import open_dataset, sample_evenly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--save_dir", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=60)
    options = parser.parse_args()
    dataset = open_dataset(options.data)
    unlabelled_directory = options.save_dir.with_name(f"{options.save_dir.name}-unlabelled")
    for directory in (options.save_dir / "images", options.save_dir / "masks", unlabelled_directory):
        directory.mkdir(parents=True)
    (options.save_dir / "labels.txt").write_text("\n".join(dataset.class_names or ()), encoding="utf-8")
    for split in dataset.split_names:
        samples = dataset.get_split(split)
        labelled = sample_evenly(samples, options.labels) if split == "train" else samples
        for sample in samples:
            if sample in labelled:
                shutil.copy(sample.image, options.save_dir / "images")
                shutil.copy(sample.mask, options.save_dir / "masks")
            else:
                shutil.copy(sample.image, unlabelled_directory)
        rows = [f"images/{sample.image.name} masks/{sample.mask.name}\n" for sample in labelled]
        (options.save_dir / f"{split}.txt").write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
