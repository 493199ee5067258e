# PaddleSeg's BiSeNetV2, with the recipe of Cao et al. (2025).
_base_: ../_base_/rural.yml

model:
  type: BiSeNetV2
  num_classes: 18

loss:
  coef: [1, 1, 1, 1, 1]
