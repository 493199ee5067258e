# MFNet's data, with EMFFNet's optimiser and losses.
scale_mode: field_of_view
batch_size: 4

train_dataset:
  type: Dataset
  dataset_root: datasets/mfnet
  mode: train
  img_channels: 4
  num_classes: 9
  class_names: [unlabeled, car, person, bike, curve, car_stop, guardrail, color_cone, bump]
  transforms:
    - type: RandomScaleCrop
      crop_size: [640, 320]
      min_scale: 0.5
      max_scale: 2.0
    - type: RandomFlip
    - type: RandomColorJitter
    - &imagenet
      type: Normalize
      mean: [0.485, 0.456, 0.406, 0.449]
      std: [0.229, 0.224, 0.225, 0.226]

val_dataset:
  type: Dataset
  dataset_root: datasets/mfnet
  mode: val
  img_channels: 4
  num_classes: 9
  transforms:
    - *imagenet

optimizer:
  type: AdamW
  weight_decay: 5.0e-4

lr_scheduler:
  type: PolynomialDecay
  learning_rate: 5.0e-4
  end_lr: 0
  power: 0.9

loss:
  types:
    - type: FastLovaszSoftmaxLoss
    - {type: ForegroundLoss, offset: null}  # No class weights, as in the paper.
    - {type: BoundaryLoss, offset: null}
  coef: [0.4, 0.3, 0.3]

# What --sample changes.
sample:
  iters: 200
  crop_size: [128, 96]
  model:
    channels: 32
    rgb_backbone: {type: TimmResNet18, pretrained: null}
    second_backbone: {type: TimmResNet18, pretrained: null}
  lr_scheduler:
    learning_rate: 2.0e-3
