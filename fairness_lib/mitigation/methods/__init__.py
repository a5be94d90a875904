"""The mitigation methods, a file for each family. Only `networks` and `without_groups` import torch."""
