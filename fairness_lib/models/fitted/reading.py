from fairness_lib.models.formats.source import OpenedModel, _open  # MOVED


def inputs_of(file, listed): return OpenedModel(file, listed).inputs  # type: ignore  # fmt: skip  # MOVED


def native_of(file, schema): return OpenedModel(file, schema.names).native(schema)  # type: ignore  # fmt: skip  # MOVED


def notes_of(file): return list(_open(file).notes)  # type: ignore  # fmt: skip  # MOVED


def classes_of(file): return None if (c := _open(file).classes) is None else tuple(map(str, c))  # type: ignore  # fmt: skip  # MOVED
