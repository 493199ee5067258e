# PaddleSeg's U-Net, with the recipe of Cao et al. (2025).
_base_: ../_base_/rural.yml

model:
  type: UNet
  num_classes: 18
