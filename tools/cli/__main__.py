import sys

from stagewise.tools.cli import main

sys.exit(main())
