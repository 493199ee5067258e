# A large model for few labels, for one sensor or two, and the default teacher: DinoFPN on DINOv2.
_base_: ../_base_/quick.yml

iters: 3000
scale_mode: field_of_view

model:
  type: DinoFPN
  num_classes: 18
  rgb_backbone: {type: DINOv2Small, pretrained: facebook/dinov2-small, frozen_levels: 2}

optimizer:
  custom_cfg:
    - {name: backbone, lr_mult: 0.02}

train_dataset:
  dataset_root: datasets/rural
  num_classes: 18
  transforms:
    - &crop {type: RandomScaleCrop, crop_size: [252, 224], min_scale: 0.75, max_scale: 1.5, focus: 0.5}
    - &flip {type: RandomFlip}
    - &jitter {type: RandomColorJitter, brightness: 0.5, contrast: 0.4, saturation: 0.4, hue: 9}
    - &imagenet {type: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

val_dataset:
  dataset_root: datasets/rural
  num_classes: 18
  transforms: [*imagenet]

# What a dataset with a second sensor changes.
second_sensor:
  model:
    in_channels: 4
  train_dataset:
    img_channels: 4
    transforms:
      - *crop
      - *flip
      - *jitter
      - type: SecondSensorJitter
      - {type: SensorMisalignment, pixels: 3}
      - {type: SensorDropout, rgb: 0.05, second: 0.1, frozen: 0.25}
      - &imagenet4 {type: Normalize, mean: [0.485, 0.456, 0.406, 0.449], std: [0.229, 0.224, 0.225, 0.226]}
  val_dataset:
    img_channels: 4
    transforms: [*imagenet4]

sample:
  model:
    rgb_backbone: {level_depth: 1}
