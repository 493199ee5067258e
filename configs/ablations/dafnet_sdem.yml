# SDEM alone: the paper's NAK.
_base_: ../rail_dafnet.yml

model:
  adaptive_fusion: false
  spatial_detail: true
  key_information: false
