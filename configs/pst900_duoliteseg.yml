# DuoLiteSeg on PST900, for a GPU. See docs/duoliteseg.md.
_base_: mfnet_duoliteseg.yml

train_dataset:
  dataset_root: datasets/pst900
  num_classes: 5
  class_names: [background, fire_extinguisher, backpack, hand_drill, survivor]

val_dataset:
  dataset_root: datasets/pst900
  num_classes: 5

model:
  num_classes: 5
