"""The `nnunet-ext` command: argument parsing and printing only."""
