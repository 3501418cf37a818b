import sys

from laneprobe.cli.main import main

sys.exit(main())
