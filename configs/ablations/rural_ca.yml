# Coordinate attention alone.
_base_: ../rural_ppliteseg_sp_ca.yml

model:
  strip_pooling: false
  coordinate_attention: true
