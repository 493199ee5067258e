"""The same program as ``paddleseg-ext convert``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
