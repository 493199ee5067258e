"""The same program as ``paddleseg-ext export``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
