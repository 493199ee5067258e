# None of the three modules: the paper's NADK.
_base_: ../rail_dafnet.yml

model:
  adaptive_fusion: false
  spatial_detail: false
  key_information: false
