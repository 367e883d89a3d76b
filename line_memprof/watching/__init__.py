"""Following a running job through the profiles that it saves."""
