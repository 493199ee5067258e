"""``python -m paddleseg_ext`` is the ``paddleseg-ext`` command."""

from paddleseg_ext.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
