"""`fit`, `validate` and `test`, on the Lightning CLI."""
