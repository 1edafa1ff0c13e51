import sys

from gcompute.cli import main

sys.exit(main())
