"""``python -m jlpae`` is the command line."""

from jlpae._cli import main

if __name__ == "__main__":
    main()
