"""The same program as ``paddleseg-ext frames``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["frames", *sys.argv[1:]]))
