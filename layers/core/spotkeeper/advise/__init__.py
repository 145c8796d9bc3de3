"""Which instance types to buy as spot. Not part of the Lambda layer."""
