"""The same program as ``paddleseg-ext doctor``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["doctor", *sys.argv[1:]]))
