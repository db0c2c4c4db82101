"""The `streamreg` command: arguments in, the public API out. Nothing heavy is imported before it is needed."""
