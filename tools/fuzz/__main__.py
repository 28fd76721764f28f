import sys

from stagewise.tools.fuzz.runner import main

sys.exit(main())
