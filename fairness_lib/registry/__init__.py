"""The format of a model that is registered in MLflow."""
