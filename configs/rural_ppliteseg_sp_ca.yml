# Improved PP-LiteSeg with the recipe of Cao et al. (2025). See docs/ppliteseg-spca.md.
_base_: _base_/rural.yml

model:
  type: PPLiteSegSPCA
  num_classes: 18
  strip_pooling: true
  coordinate_attention: true
  backbone:
    type: STDC1
    pretrained: https://bj.bcebos.com/paddleseg/dygraph/PP_STDCNet1.tar.gz

loss:
  coef: [1, 1, 1]
