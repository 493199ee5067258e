# DAFNet with the recipe of Luo et al. (2025). See docs/dafnet.md.
scale_mode: pixel_size
batch_size: 4
epochs: 480  # The paper's 120 epochs pass over four augmented copies of each frame.
iters: 52320  # of 436 frames

model:
  type: DAFNet
  num_classes: 2  # The paper does not count its classes. --data takes them from your dataset.
  adaptive_fusion: true
  spatial_detail: true
  detail_stages: [4]  # KIEM then reads BAFM's output, as in Eq. 14.
  key_information: true

train_dataset:
  type: Dataset
  dataset_root: datasets/rail
  mode: train
  img_channels: 4
  num_classes: 2
  transforms:
    - {type: RandomScaleCrop, crop_size: [1344, 784], min_scale: 1, max_scale: 1}
    - {type: RandomFlip, horizontal: 0.5, vertical: 0.5}
    - {type: RandomColorJitter, brightness: 0.3, contrast: 0, saturation: 0, hue: 0}
    - {type: SecondSensorJitter, gain: 0, offset: 25}
    - {type: GaussianNoise, prob: 0.25, strength: 0.2, sensor: both}
    - {type: Normalize}

val_dataset:
  type: Dataset
  dataset_root: datasets/rail
  mode: val
  img_channels: 4
  num_classes: 2
  transforms:
    - {type: Normalize}

optimizer:
  type: SGD
  momentum: 0.9

lr_scheduler:
  type: ExponentialDecay
  learning_rate: 5.0e-4
  gamma: 0.999975  # for each step

loss:
  types:
    - type: CrossEntropyLoss
  coef: [1]

# What --sample changes.
sample:
  iters: 300
  crop_size: [160, 128]
  lr_scheduler:
    learning_rate: 0.05
    gamma: 0.99
  loss:
    types:
      - type: BalancedCrossEntropyLoss
