# PaddleSeg's BiSeNetV1, with the recipe of Cao et al. (2025).
_base_: ../_base_/rural.yml

model:
  type: BiseNetV1
  num_classes: 18
  backbone:
    type: ResNet18_vd
    output_stride: 8
    pretrained: https://bj.bcebos.com/paddleseg/dygraph/resnet18_vd_ssld_v2.tar.gz

loss:
  coef: [1, 1, 1]
