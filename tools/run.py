"""The same program as ``paddleseg-ext run``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
