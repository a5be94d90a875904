"""A published model, and the reading of the rows that it decides on."""
