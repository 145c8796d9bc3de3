"""Pure decisions about shares: values in, values out, and time is an argument."""
