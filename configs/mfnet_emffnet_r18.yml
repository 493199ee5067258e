# A light EMFFNet that a CPU can train: ResNet-18, half the width, smaller frames. Not the paper's recipe.
_base_: _base_/rgb_thermal.yml

iters: 900
use_ema: true

model:
  type: EMFFNet
  num_classes: 9
  channels: 32
  rgb_backbone:
    type: TimmResNet18
    pretrained: timm/resnet18.tv_in1k
    frozen_levels: 2
    frozen_statistics: true
  second_backbone:
    type: TimmResNet18
    in_channels: 1
    pretrained: timm/resnet18.tv_in1k
    frozen_levels: 2

train_dataset:
  rare_frames: 0.25
  rare_pastes: 0.7
  transforms:
    - {type: RandomScaleCrop, crop_size: [256, 192], min_scale: 0.5, max_scale: 1.0, focus: 0.5}
    - type: RandomFlip
    - type: RandomColorJitter
    - type: SecondSensorJitter
    - &imagenet
      type: Normalize
      mean: [0.485, 0.456, 0.406, 0.449]
      std: [0.229, 0.224, 0.225, 0.226]

val_dataset:
  transforms:
    - type: ResizeByLong
      long_size: 416
    - *imagenet

optimizer:
  custom_cfg:
    - {name: backbone, lr_mult: 0.07}

lr_scheduler:
  learning_rate: 3.0e-3
  warmup_iters: 30
  warmup_start_lr: 1.0e-4

loss:
  types:
    - type: SubsampledLoss  # Lovász alone is slow to start.
      losses: [{type: FastLovaszSoftmaxLoss}, {type: BalancedCrossEntropyLoss, offset: 1.5}]
    - type: ForegroundLoss
    - type: BoundaryLoss
  coef: [1, 0.2, 0.2]
