# For defects on rails, steel and other surfaces, from patches or long strips, with one sensor or two.
_base_: rural.yml

scale_mode: pixel_size

fit_to_data:
  object_width: 8  # Two cells of the logits, whose stride is 4.

train_dataset:
  dataset_root: datasets/inspection
  rare_frames: 0.5  # Most frames of an inspection run hold no defect.
  rare_pastes: 0
  transforms:
    - &crop {type: RandomScaleCrop, crop_size: [224, 224], min_scale: 0.8, max_scale: 1.25, focus: 0.6}
    - &flip {type: RandomFlip, horizontal: 0.5, vertical: 0.5}
    - &jitter {type: RandomColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 5}
    - {type: Normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

val_dataset:
  dataset_root: datasets/inspection

# What a dataset with a second sensor changes.
second_sensor:
  model:
    type: DuoLiteSeg
    num_classes: 2
    rgb_backbone: {type: TimmMobileNetV3Large, pretrained: timm/mobilenetv3_large_100.ra_in1k, frozen_levels: 2}
    second_channels: [8, 16, 32, 48]
    decoder: fpn
    decoder_channels: [32, 48, 96, 128]
  train_dataset:
    img_channels: 4
    transforms:
      - *crop
      - *flip
      - *jitter
      - type: SecondSensorJitter
      - {type: SensorDropout, rgb: 0.05, second: 0.1, frozen: 0.25}
      - &imagenet {type: Normalize, mean: [0.485, 0.456, 0.406, 0.449], std: [0.229, 0.224, 0.225, 0.226]}
  val_dataset:
    img_channels: 4
    transforms: [*imagenet]
