"""What commands show, as text or as rich renderables."""
