# PaddleSeg's ENet, with the recipe of Cao et al. (2025).
_base_: ../_base_/rural.yml

model:
  type: ENet
  num_classes: 18
