"""Pure decisions about machines. Each step takes a pool and gives a plan; `steps` lists them."""
