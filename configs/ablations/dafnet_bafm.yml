# BAFM alone: the paper's NDK.
_base_: ../rail_dafnet.yml

model:
  adaptive_fusion: true
  spatial_detail: false
  key_information: false
