"""The representation checks, which decide whether data is fit to train on."""
