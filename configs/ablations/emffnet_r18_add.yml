# Plain addition at every level of the light EMFFNet.
_base_: ../mfnet_emffnet_r18.yml

model:
  fusions:
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
    - AdditiveFusion
