"""One file for each mitigation method."""
