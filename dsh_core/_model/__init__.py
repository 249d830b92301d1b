"""The words that every layer shares: keys, plugins, rows, errors and reports. Nothing here runs a tree."""
