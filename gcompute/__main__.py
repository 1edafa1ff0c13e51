import sys

from gcompute.apps.cli import main

sys.exit(main())
