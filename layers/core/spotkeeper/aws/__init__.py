"""Sessions, clients and the services that more than one subject uses. No subject's logic."""
