"""The subcommands of `arraydb`, one in each file."""
