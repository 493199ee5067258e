# Plain addition at every level.
_base_: ../mfnet_emffnet.yml

model:
  fusions:
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
