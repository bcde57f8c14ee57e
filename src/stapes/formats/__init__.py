"""Model files: reading, writing, quantising and converting them."""
