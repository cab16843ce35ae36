"""`python -m hopper`."""

import sys

from hopper.cli import main

sys.exit(main())
