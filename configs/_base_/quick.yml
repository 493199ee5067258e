# What the quick recipes share. docs/quick-recipes.md explains each choice.
batch_size: 4
iters: 6000
max_minutes: 30  # A CPU that is too slow for them gets fewer iterations.
use_ema: true

fit_to_data:
  frame_pixels: 130000
  object_width: 2

train_dataset:
  type: Dataset
  mode: train
  rare_frames: 0.25
  rare_pastes: 0.7

val_dataset:
  type: Dataset
  mode: val

optimizer:
  type: Muon
  weight_decay: 0.01
  adamw_for: [backbone, head.weight]
  custom_cfg:
    - {name: backbone, lr_mult: 0.2}

lr_scheduler:
  type: PolynomialDecay
  learning_rate: 4.0e-3
  end_lr: 0
  power: 0.9
  warmup_iters: 30
  warmup_start_lr: 1.0e-4

loss:
  types:
    - type: SubsampledLoss
      stride: 3
      losses: [{type: BalancedCrossEntropyLoss, offset: 1.5}, {type: FastLovaszSoftmaxLoss}]
  coef: [1]

# What --sample changes.
sample:
  iters: 200
  crop_size: [128, 96]
  optimizer:
    custom_cfg: null
