"""`python -m salto`."""

from salto.cli.main import main

raise SystemExit(main())
