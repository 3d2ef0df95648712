"""`python -m seqserve` is the `seqserve` command."""

import sys

from seqserve.commands.main import main

sys.exit(main())
