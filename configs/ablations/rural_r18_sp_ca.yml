# Strip pooling and coordinate attention on an ImageNet ResNet-18, with a recipe that a CPU can train.
_base_: ../quick/rural.yml

iters: 2000
max_minutes: null  # Every run of an experiment has the same length.

model:
  _inherited_: false
  type: PPLiteSegSPCA
  num_classes: 18
  backbone: {type: TimmResNet18, pretrained: timm/resnet18.tv_in1k, frozen_levels: 2, frozen_statistics: true}
  backbone_indices: [1, 2, 3, 4]
  arm_out_chs: [48, 48, 96, 128]
  lateral_size: 1
  seg_head_inter_chs: [48]
  strip_pooling: true
  coordinate_attention: true

optimizer:
  adamw_for: [backbone, conv_out.weight]
  custom_cfg:
    - {name: backbone, lr_mult: 0.05}
