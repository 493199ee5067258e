# For a few hundred RGB frames of your own: LiteFPN on an ImageNet MobileNetV3.
_base_: ../_base_/quick.yml

scale_mode: field_of_view

model:
  type: LiteFPN
  num_classes: 18
  backbone: {type: TimmMobileNetV3Large, pretrained: timm/mobilenetv3_large_100.ra_in1k, frozen_levels: 2}

train_dataset:
  dataset_root: datasets/rural
  num_classes: 18
  transforms:
    - {type: RandomScaleCrop, crop_size: [256, 224], min_scale: 0.75, max_scale: 1.5, focus: 0.5}
    - type: RandomFlip
    - {type: RandomColorJitter, brightness: 0.5, contrast: 0.4, saturation: 0.4, hue: 9}
    - &imagenet {type: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

val_dataset:
  dataset_root: datasets/rural
  num_classes: 18
  transforms: [*imagenet]
