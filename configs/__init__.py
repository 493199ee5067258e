"""The shipped configs, installed as ``paddleseg_ext.configs``."""
