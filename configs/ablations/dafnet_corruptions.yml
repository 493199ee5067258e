# All three modules, trained with the five corruptions of the paper's robustness study.
_base_: ../rail_dafnet.yml

train_dataset:
  transforms:
    - {type: RandomScaleCrop, crop_size: [1344, 784], min_scale: 1, max_scale: 1}
    - {type: RandomFlip, horizontal: 0.5, vertical: 0.5}
    - {type: RandomColorJitter, brightness: 0.3, contrast: 0, saturation: 0, hue: 0}
    - {type: SecondSensorJitter, gain: 0, offset: 25}
    - {type: GaussianNoise, prob: 0.25, strength: 0.2, sensor: both}
    - {type: RectangleOcclusion, prob: 0.2}
    - {type: BlurredPatch, prob: 0.2}
    - {type: NoisePatch, prob: 0.2}
    - {type: GaussianBlur, prob: 0.2}
    - {type: GaussianNoise, prob: 0.2}
    - {type: Normalize}
