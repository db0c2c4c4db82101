"""`python -m streamreg`."""

import sys

from streamreg.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
