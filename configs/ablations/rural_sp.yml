# Strip pooling alone.
_base_: ../rural_ppliteseg_sp_ca.yml

model:
  strip_pooling: true
  coordinate_attention: false
