"""The same program as ``paddleseg-ext compare``."""

import sys

from paddleseg_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
