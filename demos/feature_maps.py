"""Starts the feature-map viewer. The same as `gcompute view`."""

import sys

from gcompute.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["view", *sys.argv[1:]]))
