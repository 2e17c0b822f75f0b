"""A simulated plant with a real OPC UA server and a LIMS, and the service on it."""
