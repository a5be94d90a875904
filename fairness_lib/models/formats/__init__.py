"""Models in other libraries' formats. Each format has a module, with its scorer and its file's reader."""
