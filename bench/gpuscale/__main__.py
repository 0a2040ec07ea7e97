import sys

try:
    from gpuscale.cli import main

    main()
except ModuleNotFoundError as error:  # Run from a checkout, as `make gpu-check` does, with nothing installed.
    print(f"Error: {error}. Set up once with `make setup`, which needs the network.", file=sys.stderr)
    sys.exit(2)
