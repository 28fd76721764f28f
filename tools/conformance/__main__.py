import sys

from stagewise.tools.conformance.runner import main

sys.exit(main())
