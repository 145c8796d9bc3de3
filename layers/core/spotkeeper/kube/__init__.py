"""The API client, informers, leader election and Nodes. No subject's logic."""
