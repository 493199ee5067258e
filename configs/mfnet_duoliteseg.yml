# DuoLiteSeg on all of MFNet, for a GPU: the quick recipe on ResNet-18 and whole frames, for longer.
_base_: quick/rgb_thermal.yml

batch_size: 8
iters: 20000
max_minutes: null
fit_to_data: null
crop_size: [640, 480]

model:
  _inherited_: false
  type: DuoLiteSeg
  num_classes: 9
  rgb_backbone: {type: TimmResNet18, pretrained: timm/resnet18.tv_in1k, frozen_statistics: true}
  strip_pooling: false

optimizer:
  adamw_for: [backbone, conv_out.weight]
  custom_cfg:
    - {name: backbone, lr_mult: 0.05}

loss:
  types:
    - type: SubsampledLoss
      stride: 2
      losses: [{type: BalancedCrossEntropyLoss, offset: 1.5}, {type: FastLovaszSoftmaxLoss}]

train_dataset:
  class_names: [unlabeled, car, person, bike, curve, car_stop, guardrail, color_cone, bump]

lr_scheduler:
  learning_rate: 2.0e-3
  warmup_iters: 500
