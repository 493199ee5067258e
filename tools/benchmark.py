"""The same program as ``paddleseg-ext benchmark``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
