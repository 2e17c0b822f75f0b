"""DataModules and the Lightning command line."""
