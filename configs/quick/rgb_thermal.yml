# For a few hundred pairs of your own: DuoLiteSeg, trained to bear a dead or slipped camera.
_base_: ../_base_/quick.yml

scale_mode: field_of_view

model:
  type: DuoLiteSeg
  num_classes: 9
  rgb_backbone: {type: TimmMobileNetV3Large, pretrained: timm/mobilenetv3_large_100.ra_in1k, frozen_levels: 2}
  second_channels: [8, 16, 32, 48]
  decoder: fpn
  decoder_channels: [32, 48, 96, 128]

train_dataset:
  dataset_root: datasets/mfnet
  img_channels: 4
  num_classes: 9
  transforms:
    - {type: RandomScaleCrop, crop_size: [256, 224], min_scale: 0.75, max_scale: 1.5, focus: 0.5}
    - type: RandomFlip
    - {type: RandomColorJitter, brightness: 0.5, contrast: 0.4, saturation: 0.4, hue: 9}
    - type: SecondSensorJitter
    - {type: SensorMisalignment, pixels: 3}
    - {type: SensorDropout, rgb: 0.05, second: 0.1, frozen: 0.25}
    - &imagenet {type: Normalize, mean: [0.485, 0.456, 0.406, 0.449], std: [0.229, 0.224, 0.225, 0.226]}

val_dataset:
  dataset_root: datasets/mfnet
  img_channels: 4
  num_classes: 9
  transforms: [*imagenet]
