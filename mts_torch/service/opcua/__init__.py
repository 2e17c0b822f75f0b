"""Reading tags from an OPC UA server, and writing estimates back to one."""
