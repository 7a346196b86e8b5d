"""The `millpond` command: one small module for each subcommand."""
