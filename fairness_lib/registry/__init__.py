"""The loader that models registered in MLflow name by its path."""
