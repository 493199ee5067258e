"""The same program as ``paddleseg-ext val``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["val", *sys.argv[1:]]))
