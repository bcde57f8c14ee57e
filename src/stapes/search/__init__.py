"""Choosing tokens. The searches know nothing of any one model."""
