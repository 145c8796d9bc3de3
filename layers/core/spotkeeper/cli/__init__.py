"""The `spotkeeper` command. Modules import their libraries when run, so that `--help` is instant."""
