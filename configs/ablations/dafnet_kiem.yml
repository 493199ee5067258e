# KIEM alone: the paper's NDA.
_base_: ../rail_dafnet.yml

model:
  adaptive_fusion: false
  spatial_detail: false
  key_information: true
