"""Lets `python -m arraydb` run the command line."""

from .shell.cli import main

if __name__ == "__main__":
    main()
