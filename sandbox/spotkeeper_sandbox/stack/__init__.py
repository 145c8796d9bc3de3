"""template.yaml, deployed to the local cloud and run as Lambda and EventBridge would."""
