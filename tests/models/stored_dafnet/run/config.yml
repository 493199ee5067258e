batch_size: 4
iters: 30
model:
  type: DAFNet
  num_classes: 6
  adaptive_fusion: true
  spatial_detail: true
  key_information: true
  channels:
  - 4
  - 4
  - 4
  - 4
train_dataset:
  type: Dataset
  mode: train
  img_channels: 4
  num_classes: 6
  transforms:
  - type: RandomScaleCrop
    crop_size:
    - 64
    - 48
    min_scale: 1
    max_scale: 1
  - type: RandomFlip
    horizontal: 0.5
    vertical: 0.5
  - type: RandomColorJitter
    brightness: 0.3
    contrast: 0
    saturation: 0
    hue: 0
  - type: GaussianNoise
    prob: 0.25
    strength: 0.2
  - type: Normalize
  dataset_root: /tmp/dafnet/sample_data
  class_names:
  - field
  - sky
  - road
  - tree
  - vehicle
  - person
  foreground_255: false
val_dataset:
  type: Dataset
  mode: val
  img_channels: 4
  num_classes: 6
  transforms:
  - type: Normalize
  dataset_root: /tmp/dafnet/sample_data
  class_names:
  - field
  - sky
  - road
  - tree
  - vehicle
  - person
  foreground_255: false
optimizer:
  type: SGD
  momentum: 0.9
lr_scheduler:
  type: ExponentialDecay
  learning_rate: 0.05
  gamma: 0.99
loss:
  types:
  - type: BalancedCrossEntropyLoss
  coef:
  - 1
