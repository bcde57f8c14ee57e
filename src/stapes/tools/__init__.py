"""From a request and a list of tools to calls of those tools."""
