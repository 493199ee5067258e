"""Decoders and classifiers."""
