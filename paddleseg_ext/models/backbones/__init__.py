"""Encoders. Each states its ``feat_channels`` and returns one feature map for each."""
