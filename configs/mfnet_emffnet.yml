# EMFFNet on MFNet with the paper's recipe. See docs/emffnet.md.
_base_: _base_/rgb_thermal.yml

epochs: 300
iters: 58800  # of 784 frames

model:
  type: EMFFNet
  num_classes: 9
  rgb_backbone:
    type: TimmResNet152
    pretrained: timm/resnet152.a1_in1k
  second_backbone:
    type: TimmResNet152
    in_channels: 1
    pretrained: timm/resnet152.a1_in1k
  fusions:
    - MultiScaleAttentionFusion
    - MultiScaleAttentionFusion
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
