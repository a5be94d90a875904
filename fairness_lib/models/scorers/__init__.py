"""The kinds of fitted scoring function that a bundle can hold."""
