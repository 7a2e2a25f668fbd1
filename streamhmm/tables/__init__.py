"""Tables as people save them, and their way through a model."""
