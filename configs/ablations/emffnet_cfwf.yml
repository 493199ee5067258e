# CFWF at every level.
_base_: ../mfnet_emffnet.yml

model:
  fusions:
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
    - CrossModalWeightedFusion
