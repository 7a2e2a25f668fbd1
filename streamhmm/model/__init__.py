"""Models, their files, and the decoder of one stream."""
