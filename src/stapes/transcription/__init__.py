"""From audio of any length to timed text."""
