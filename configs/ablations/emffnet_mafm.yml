# MAFM at every level.
_base_: ../mfnet_emffnet.yml

model:
  fusions:
    - MultiScaleAttentionFusion
    - MultiScaleAttentionFusion
    - MultiScaleAttentionFusion
    - MultiScaleAttentionFusion
    - MultiScaleAttentionFusion
