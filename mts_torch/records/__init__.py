"""Files and DataFrames as channels at their own times."""
