"""Pure decisions: values in, values out, and time is an argument."""
