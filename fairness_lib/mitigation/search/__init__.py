"""Measures candidates on development rows, forecasts their final audit, and chooses one."""
