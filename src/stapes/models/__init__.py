"""The networks, written against the engine's ops, and where their weights come from."""
