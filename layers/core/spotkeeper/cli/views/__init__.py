"""What the stack's commands show a person. They import rich, so a command imports its view only when run."""
