"""Pure decisions about pods: values in, values out, and time is an argument."""
