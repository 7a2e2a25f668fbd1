"""The broker's side of `watch`, `record` and `replay`."""
