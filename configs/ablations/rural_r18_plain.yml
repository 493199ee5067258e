# PP-LiteSeg on an ImageNet ResNet-18: neither change.
_base_: rural_r18_sp_ca.yml

model:
  strip_pooling: false
  coordinate_attention: false
