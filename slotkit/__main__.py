import sys

from slotkit.cli import main

sys.exit(main())
