# EMFFNet on PST900 with the paper's recipe. See docs/emffnet.md.
_base_: mfnet_emffnet.yml

epochs: 300
iters: 44775  # of 597 frames

train_dataset:
  dataset_root: datasets/pst900
  num_classes: 5
  class_names: [background, fire_extinguisher, backpack, hand_drill, survivor]

val_dataset:
  dataset_root: datasets/pst900
  num_classes: 5

model:
  num_classes: 5
