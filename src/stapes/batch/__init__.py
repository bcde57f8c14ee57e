"""Many recordings at once: finding them, spreading the work, and keeping the results."""
