"""`python -m stabexp`."""

from stabexp.cli import main

raise SystemExit(main())
