"""The `arraydb` command: the interactive shell, running scripts, and the subcommands."""
