"""The policy, run over recorded spot availability on a virtual clock. Not part of the Lambda layer."""
