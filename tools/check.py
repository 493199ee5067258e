"""The same program as ``paddleseg-ext check``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
