"""Networks, one a file. Their parts are in ``backbones``, ``heads`` and ``layers``."""
