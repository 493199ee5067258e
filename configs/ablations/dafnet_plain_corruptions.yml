# None of the three modules, trained with the five corruptions.
_base_: dafnet_corruptions.yml

model:
  adaptive_fusion: false
  spatial_detail: false
  key_information: false
