"""The audit trail: what was read, estimated and learnt, and the versions of the models."""
